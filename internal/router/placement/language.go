package placement

import (
	"context"
	"errors"
	"net/http"
	"os"
	"time"

	"baton/internal/api"
	"baton/internal/text/chat"
	"baton/internal/text/tokenizer"
)

// rememberedTokens bounds the cache of tokenized text, to about 130 MB.
const rememberedTokens = 32 << 20

// language turns a request into the ids that a worker will make of it.
type language struct {
	tokenizer *tokenizer.Tokenizer
	template  *chat.Template // nil if there is none
	digest    string         // as its worker's LanguageHeader had it, or empty
}

// encode returns nil if the ids cannot be had, or only at too high a cost.
func (l *language) encode(p *prompt, now time.Time) []int32 {
	if p.textBytes() > maxTextBytes {
		return nil
	}
	var text chat.Prompt
	if p.chat {
		text = l.render(p, now)
	} else {
		text.Text = p.plainText()
	}
	if text.Text == "" || len(text.Text) > maxTextBytes {
		return nil
	}
	return text.Encode(l.tokenizer, p.flag("add_special_tokens", !p.chat), p.keep())
}

// render never runs a request's own template, which is code that only a worker may allow.
func (l *language) render(p *prompt, now time.Time) chat.Prompt {
	if l.template == nil || p.body.Get("chat_template").Str != "" {
		return chat.Prompt{}
	}
	continues := p.flag(api.ContinueField, false)
	text, err := l.template.Prompt(chat.Input{
		Messages:            p.raw("messages"),
		Tools:               p.raw("tools"),
		Documents:           p.raw("documents"),
		Kwargs:              p.raw("chat_template_kwargs"),
		AddGenerationPrompt: p.flag("add_generation_prompt", !continues),
		ContinueFinal:       continues,
		ToolChoice:          p.body.Get("tool_choice").Str,
		ReasoningEffort:     p.body.Get("reasoning_effort").Str,
		Now:                 now,
	})
	if err != nil {
		return chat.Prompt{} // the worker will tell the client why
	}
	return text
}

func (w peer) language(ctx context.Context) (*language, error) {
	var files map[string]string
	if _, err := w.call(ctx, http.MethodGet, api.TokenizerPath, &files); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "baton-tokenizer-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	root, err := os.OpenRoot(dir) // so that no name leads out of it
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	for name, text := range files {
		if err := root.WriteFile(name, []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	return loadLanguage(dir, "")
}

func loadLanguage(dir, template string) (l *language, err error) {
	l = &language{}
	if l.tokenizer, err = tokenizer.Load(dir); err != nil {
		return nil, err
	}
	l.tokenizer = l.tokenizer.Remembering(rememberedTokens)
	if l.template, err = chat.Load(dir, template); err != nil && !errors.Is(err, chat.ErrNoTemplate) {
		return nil, err
	}
	return l, nil
}
