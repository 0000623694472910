package worker

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/model/hub"
	"baton/internal/text/chat"
	"baton/internal/text/tokenizer"
)

// language is how a model reads and writes text.
type language struct {
	tokenizer *tokenizer.Tokenizer // nil if the worker serves token ids only
	template  *chat.Template       // nil if there is none
}

func loadLanguage(ctx context.Context, cfg config.Worker, modelDir string) (language, error) {
	if servesIDsOnly(cfg, modelDir) {
		if cfg.ChatTemplate != "" {
			return language{}, errors.New("chat_template is set, but this worker has no tokenizer: give it one with --tokenizer and without skip_tokenizer_init, or leave the template out")
		}
		return language{}, nil
	}
	dir, err := tokenizerDir(ctx, cfg.Tokenizer, modelDir)
	if err != nil {
		return language{}, err
	}
	var l language
	if l.tokenizer, err = tokenizer.Load(dir); err != nil {
		return language{}, err
	}
	if l.template, err = chat.Load(dir, cfg.ChatTemplate); err != nil && !errors.Is(err, chat.ErrNoTemplate) {
		return language{}, err
	}
	return l, nil
}

func servesIDsOnly(cfg config.Worker, modelDir string) bool {
	if cfg.SkipTokenizerInit {
		return true
	}
	_, err := os.Stat(filepath.Join(modelDir, "tokenizer.json"))
	return cfg.LoadFormat == config.LoadDummy && cfg.Tokenizer == "" && errors.Is(err, fs.ErrNotExist)
}

func tokenizerDir(ctx context.Context, name, modelDir string) (string, error) {
	if name == "" {
		return modelDir, nil
	}
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return name, nil // unlike a model's folder, it needs no config.json
	}
	return hub.Fetch(ctx, name, hub.Options{SkipWeights: true, Progress: os.Stderr})
}

func (l language) digest() string {
	if l.tokenizer == nil {
		return ""
	}
	return l.tokenizer.Digest()
}

// check refuses what cannot be done without a tokenizer.
func (l language) check(r *api.Request) error {
	const cause = "this worker has no tokenizer (skip_tokenizer_init, or dummy weights without tokenizer.json)"
	switch {
	case l.tokenizer != nil:
		return nil
	case r.Endpoint == api.Chat:
		return api.Invalid("messages", "%s: send token ids to %s", cause, api.Completions)
	case r.PromptIDs == nil:
		return api.Invalid("prompt", "%s: send a list of token ids", cause)
	case len(r.Stop) > 0:
		return api.Invalid("stop", "%s: use stop_token_ids", cause)
	}
	return nil
}

// longText is the size from which a prompt is estimated before it is encoded.
// Below it encoding is quick, and lets a refusal give the exact count.
const longText = 256 << 10

// promptIDs takes a request's token ids if it has them, so that only the first
// worker that it visits renders and tokenizes.
func (l language) promptIDs(r *api.Request, now time.Time, limit int) ([]int32, error) {
	if r.PromptIDs != nil {
		return r.PromptIDs, nil
	}
	text, err := l.promptText(r, now)
	if err != nil {
		return nil, err
	}
	if len(text) >= longText {
		if least := l.tokenizer.MinTokens(text); least > limit {
			tooLong := api.Invalid(r.PromptField(), "the prompt is at least %d tokens, limit is %d: shorten it", least, limit)
			tooLong.Code = api.CodeContextLength
			return nil, tooLong
		}
	}
	return l.tokenizer.Encode(text, r.AddSpecialTokens), nil
}

func (l language) promptText(r *api.Request, now time.Time) (string, error) {
	if r.Endpoint == api.Completions {
		return r.PromptText, nil
	}
	if l.template == nil {
		return "", api.Invalid("messages", "%v", chat.ErrNoTemplate)
	}
	text, err := l.template.Render(chat.Input{
		Messages:            r.Messages,
		Kwargs:              r.TemplateArguments,
		AddGenerationPrompt: r.AddGenerationPrompt,
		Now:                 now,
	})
	if err != nil {
		return "", api.Errorf(http.StatusBadRequest, "%v", err) // it names the field itself
	}
	return text, nil
}
