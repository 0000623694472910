package worker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"os"
	"slices"
	"time"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/gguf"
	"baton/internal/model/hub"
	"baton/internal/text/chat"
	"baton/internal/text/reply"
	"baton/internal/text/tokenizer"
)

// language is how a model reads and writes text.
type language struct {
	tokenizer *tokenizer.Tokenizer // nil if the worker serves token ids only
	template  *chat.Template       // nil if there is none
	syntax    *reply.Syntax        // nil without a tokenizer
	untrusted *chat.Untrusted      // nil unless requests may bring templates
	dir       string               // of the tokenizer's files, or the GGUF file that holds it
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
	l := language{dir: dir}
	if l.tokenizer, err = tokenizer.Load(dir); err != nil {
		return language{}, err
	}
	if err := l.loadChat(cfg); err != nil {
		return language{}, err
	}
	if cfg.AllowRequestChatTemplate {
		settings, err := tokenizer.ReadConfig(dir)
		if err != nil {
			return language{}, err
		}
		l.untrusted = chat.NewUntrusted(settings.SpecialTokens)
	}
	return l, nil
}

// loadChat finds parsers even without a template, since requests may bring ids or templates.
func (l *language) loadChat(cfg config.Worker) (err error) {
	parsers := reply.Names{Tools: cfg.ToolParser, Reasoning: cfg.ReasoningParser}
	if l.template, err = chat.LoadWith(l.dir, cfg.ChatTemplate, parsers); err == nil {
		parsers = l.template.Parsers
	} else if errors.Is(err, chat.ErrNoTemplate) {
		parsers, err = parsers.For("")
	}
	if err == nil {
		l.syntax, err = reply.NewSyntax(parsers, l.tokenizer)
	}
	return err
}

func servesIDsOnly(cfg config.Worker, modelDir string) bool {
	if cfg.SkipTokenizerInit {
		return true
	}
	// A GGUF file can say that it has no vocabulary, where a folder may have lost its own.
	return cfg.Tokenizer == "" && (cfg.LoadFormat == config.LoadDummy || gguf.Is(modelDir)) && !tokenizer.Exists(modelDir)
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

func (l language) digestWithTemplate() string {
	text := l.digest()
	if l.template != nil {
		text += fmt.Sprint(l.template.Files()) // in the order of their names
	}
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(text)))
}

// files is what another process needs to arrive at this worker's ids.
func (l language) files() (map[string]string, error) {
	files, err := tokenizer.Export(l.dir)
	if err != nil {
		return nil, err
	}
	if l.template != nil {
		maps.Copy(files, l.template.Files())
	}
	return files, nil
}

const noTokenizer = "this worker has no tokenizer (skip_tokenizer_init, dummy weights without tokenizer.json, or a GGUF file without a vocabulary)"

var errOwnTemplate = api.Invalid("chat_template", "a request may not bring its own: leave it out, or start the workers with --allow_request_chat_template")

// check refuses what cannot be done without a tokenizer.
func (l language) check(r *api.Request) error {
	switch {
	case l.tokenizer != nil:
		return nil
	case r.Endpoint == api.Chat:
		return api.Invalid("messages", "%s: send token ids to %s", noTokenizer, api.Completions)
	case slices.ContainsFunc(r.Prompts, func(p api.Prompt) bool { return p.IDs == nil }):
		return api.Invalid("prompt", "%s: send a list of token ids", noTokenizer)
	case len(r.Stop) > 0:
		return api.Invalid("stop", "%s: use stop_token_ids", noTokenizer)
	}
	return nil
}

// longText is the size from which a prompt is estimated before it is encoded.
// Below it encoding is quick, and lets a refusal give the exact count.
const longText = 256 << 10

// promptIDs takes a prompt's token ids if it has them, so that only the first
// worker that it visits renders and tokenizes.
func (l language) promptIDs(ctx context.Context, r *api.Request, prompt api.Prompt, now time.Time, limit int) (_ []int32, err error) {
	keep := cmp.Or(r.KeepLastTokens, math.MaxInt32)
	if prompt.IDs != nil {
		return prompt.IDs[max(len(prompt.IDs)-keep, 0):], nil
	}
	text := chat.Prompt{Text: prompt.Text}
	if r.Endpoint == api.Chat {
		if text, err = l.render(ctx, r, now); err != nil {
			return nil, err
		}
	}
	if len(text.Text) >= longText && keep > limit {
		if least := min(l.tokenizer.MinTokens(text.Text), keep); least > limit {
			tooLong := api.Invalid(prompt.Field, "the prompt is at least %d tokens, limit is %d: shorten it", least, limit)
			tooLong.Code = api.CodeContextLength
			return nil, tooLong
		}
	}
	return text.Encode(l.tokenizer, r.AddSpecialTokens, keep), nil
}

func (l language) render(ctx context.Context, r *api.Request, now time.Time) (text chat.Prompt, err error) {
	c := &r.Conversation
	in := chat.Input{
		Messages: c.Messages, Tools: c.Tools, Documents: c.Documents, Kwargs: c.TemplateArguments,
		AddGenerationPrompt: c.AddGenerationPrompt, ContinueFinal: c.ContinueFinal,
		Now: now, ToolChoice: r.ToolUse.Choice, ReasoningEffort: c.ReasoningEffort,
	}
	switch {
	case c.Template != "" && l.untrusted == nil:
		return text, errOwnTemplate
	case c.Template != "":
		text.Text, err = l.untrusted.Render(ctx, c.Template, in)
	case l.template == nil:
		return text, api.Invalid("messages", "%v", chat.ErrNoTemplate)
	default:
		text, err = l.template.Prompt(in)
	}
	if err == nil || ctx.Err() != nil || errors.Is(err, chat.ErrNoChild) {
		return text, err
	}
	return text, api.Errorf(http.StatusBadRequest, "%v", err) // it names the field itself
}
