package placement

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"baton/internal/idle"
)

// languageRetry is the pause before workers that gave no tokenizer are asked again.
const languageRetry = 5 * time.Second

var errNoModel = errors.New("the file names no model")

// neediest is the role that depends most on a tokenizer.
func (p *Placer) neediest() *group {
	if !hasContextWorkers(p.options.Config) || p.generation.tokenizer > p.context.tokenizer {
		return p.generation
	}
	return p.context
}

// prepareLanguage finds the one tokenizer that serves both roles, if either wants it.
func (p *Placer) prepareLanguage(ctx context.Context) error {
	neediest := p.neediest()
	if neediest.tokenizer == unused {
		return nil
	}
	switch err := p.findLanguage(ctx, neediest); {
	case err == nil:
	case neediest.tokenizer == required:
		return fmt.Errorf("%s needs the workers' tokenizer, but %w: set router.tokenizer_dir to its folder or Hugging Face name", neediest.name, err)
	case isEngine(p.options.Config) && errors.Is(err, errNoModel): // which matters only if they publish events
	case isEngine(p.options.Config):
		p.options.Log.Warn("routing has no tokenizer, so it finds cached prefixes by their text: set router.tokenizer_dir", "cause", err)
	default:
		p.options.Log.Warn("least_work has no tokenizer, so it sizes a text by its bytes and finds cached prefixes only for token ids: set router.tokenizer_dir", "cause", err)
	}
	return nil
}

// findLanguage prefers a worker's own files, which cannot be the wrong ones.
func (p *Placer) findLanguage(ctx context.Context, g *group) error {
	cause := errors.New("no worker offers one")
	for _, m := range slices.Concat(g.among(nil), p.context.among(nil), p.generation.among(nil)) {
		if isEngine(p.options.Config) {
			break
		}
		if _, isBaton, _ := (peer{m.address, p.options.RoundTrip}).describe(ctx); !isBaton {
			continue
		}
		if cause = p.learnLanguage(ctx, m.address); cause == nil {
			return nil
		}
	}
	router, worker := g.servers.Router, g.servers.Worker
	source := cmp.Or(router.TokenizerDir, router.ModelPath, worker.Tokenizer, worker.Model)
	if source == "" {
		return fmt.Errorf("%w, and %w", cause, errNoModel)
	}
	named, err := p.namedLanguage(ctx, source, worker.ChatTemplate)
	if err != nil {
		return fmt.Errorf("%w, and that of %s does not load (%w)", cause, source, err)
	}
	p.adoptLanguage(named, source)
	return nil
}

func (p *Placer) learnLanguage(ctx context.Context, address string) error {
	digest := p.languages()[address]
	l, err := peer{address, p.options.RoundTrip}.language(ctx)
	if err != nil {
		return fmt.Errorf("the worker at %s gave none (%w)", address, err)
	}
	l.digest = digest
	p.adoptLanguage(l, "the worker at "+address)
	return nil
}

func (p *Placer) adoptLanguage(l *language, source string) {
	p.language.Store(l)
	p.options.Log.Info("routing has a tokenizer", "from", source, "chat_template", l.template != nil)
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

// SetLanguages takes the LanguageHeader of each worker that serves and has one, by address.
func (p *Placer) SetLanguages(spoken map[string]string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !maps.Equal(spoken, p.spoken) {
		p.spoken = spoken
		idle.Wake(p.respoken)
	}
}

func (p *Placer) languages() map[string]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.spoken // which is replaced, and never edited
}

// followLanguage keeps to the tokenizer that most workers have, so that routing follows a rollout to another model.
func (p *Placer) followLanguage(ctx context.Context) {
	if p.neediest().tokenizer == unused {
		return
	}
	for {
		var again <-chan time.Time
		if teachers := p.teachers(); len(teachers) > 0 {
			if err := p.learnLanguage(ctx, teachers[rand.IntN(len(teachers))]); err != nil {
				p.options.Log.Debug("routing keeps the tokenizer that it has", "cause", err)
				again = time.After(languageRetry)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-p.respoken:
		case <-again:
		}
	}
}

// teachers are the workers with the commonest language, unless routing's own is as common.
func (p *Placer) teachers() (most []string) {
	speakers := map[string][]string{}
	for address, digest := range p.languages() {
		if speakers[digest] = append(speakers[digest], address); len(speakers[digest]) > len(most) {
			most = speakers[digest]
		}
	}
	if own := p.language.Load(); own != nil && len(speakers[own.digest]) == len(most) {
		return nil
	}
	return most
}
