package placement

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"baton/internal/api"
	"baton/internal/text/chat"
	"baton/internal/text/tokenizer"
)

// language turns a request into the ids that a worker will make of it.
type language struct {
	tokenizer *tokenizer.Tokenizer
	template  *chat.Template // nil if there is none
}

// encode returns nil if the ids cannot be had, or only at too high a cost.
func (l *language) encode(p *prompt, now time.Time) []int32 {
	if p.textBytes() > maxTextBytes {
		return nil
	}
	text := p.fields["prompt"].Str
	if p.chat {
		text = l.render(p, now)
	}
	if text == "" || len(text) > maxTextBytes {
		return nil
	}
	return l.tokenizer.EncodeLast(text, p.flag("add_special_tokens", !p.chat), p.keep())
}

// render never runs a request's own template, which is code that only a worker may allow.
func (l *language) render(p *prompt, now time.Time) string {
	if l.template == nil || p.fields["chat_template"].Str != "" {
		return ""
	}
	text, err := l.template.Render(chat.Input{
		Messages:            p.raw("messages"),
		Tools:               p.raw("tools"),
		Documents:           p.raw("documents"),
		Kwargs:              p.raw("chat_template_kwargs"),
		AddGenerationPrompt: p.flag("add_generation_prompt", true),
		Now:                 now,
	})
	if err != nil {
		return "" // the worker will tell the client why
	}
	return text
}

// prepareLanguage finds the one tokenizer that serves both roles, if either wants it.
func (p *Placer) prepareLanguage(ctx context.Context) error {
	neediest := p.context
	if !hasContextWorkers(p.options.Config) || p.generation.tokenizer > neediest.tokenizer {
		neediest = p.generation
	}
	if neediest.tokenizer == unused {
		return nil
	}
	source, err := p.findLanguage(ctx, neediest)
	switch {
	case err == nil:
		p.options.Log.Info("routing has a tokenizer", "from", source, "chat_template", p.language.template != nil)
	case neediest.tokenizer == required:
		return fmt.Errorf("%s needs the workers' tokenizer, but %w: set router.tokenizer_dir to its folder or Hugging Face name", neediest.name, err)
	default:
		p.options.Log.Warn("least_work has no tokenizer, so it sizes a text by its bytes and finds cached prefixes only for token ids: set router.tokenizer_dir", "cause", err)
	}
	return nil
}

// findLanguage prefers a worker's own files, which cannot be the wrong ones.
func (p *Placer) findLanguage(ctx context.Context, g *group) (source string, err error) {
	cause := errors.New("no worker offers one")
	for _, m := range slices.Concat(g.list(), p.context.list(), p.generation.list()) {
		worker := peer{m.address, p.options.RoundTrip}
		if _, isBaton, _ := worker.describe(ctx); !isBaton {
			continue
		}
		if p.language, err = worker.language(ctx); err == nil {
			return "the worker at " + m.address, nil
		}
		cause = fmt.Errorf("the worker at %s gave none (%w)", m.address, err)
	}
	router, worker := g.servers.Router, g.servers.Worker
	source = cmp.Or(router.TokenizerDir, router.ModelPath, worker.Tokenizer, worker.Model)
	if source == "" {
		return "", fmt.Errorf("%w, and the file names no model", cause)
	}
	if p.language, err = p.namedLanguage(ctx, source, worker.ChatTemplate); err != nil {
		return "", fmt.Errorf("%w, and that of %s does not load (%w)", cause, source, err)
	}
	return source, nil
}

func (p *Placer) namedLanguage(ctx context.Context, name, template string) (*language, error) {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return loadLanguage(name, template)
	}
	dir, err := p.options.FetchTokenizer(ctx, name)
	if err != nil {
		return nil, err
	}
	return loadLanguage(dir, template)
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
	if l.template, err = chat.Load(dir, template); err != nil && !errors.Is(err, chat.ErrNoTemplate) {
		return nil, err
	}
	return l, nil
}
