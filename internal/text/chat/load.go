package chat

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ardanlabs/jinja"

	"baton/internal/gguf"
	"baton/internal/text/tokenizer"
)

// ErrNoTemplate means that the model has no chat template and none was given.
var ErrNoTemplate = errors.New("this model has no chat template: start the worker with --chat_template, or use /v1/completions")

// File is where a model's folder has its template, unless that is in tokenizer_config.json.
const File = "chat_template.jinja"

// source is the text of a template, and where it came from.
type source struct {
	origin    string
	plain     string
	withTools string
}

// Load returns the chat template for a folder or a GGUF file. It takes the first of override (a file's
// path, or a template), chat_template.jinja, and the chat_template in tokenizer_config.json.
// It renders one turn, so that a broken template fails now and not on a request.
func Load(dir, override string) (*Template, error) {
	config, err := tokenizer.ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	src, err := findSource(dir, override, config.ChatTemplate)
	if err != nil {
		return nil, err
	}
	t, err := newTemplate(src, config.SpecialTokens)
	if err != nil {
		return nil, fmt.Errorf("load chat template from %s: %w; give a working one with --chat_template", src.origin, err)
	}
	return t, nil
}

func findSource(dir, override string, configured jsontext.Value) (source, error) {
	if override != "" {
		return overrideSource(override)
	}
	if gguf.Is(dir) {
		return configuredSource(dir, configured)
	}
	path := filepath.Join(dir, File)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return configuredSource(filepath.Join(dir, "tokenizer_config.json"), configured)
	}
	if err != nil {
		return source{}, fmt.Errorf("load chat template: %w", err)
	}
	return source{origin: path, plain: string(text)}, nil
}

func overrideSource(override string) (source, error) {
	if strings.Contains(override, "{{") || strings.Contains(override, "{%") {
		return source{origin: "--chat_template", plain: override}, nil
	}
	text, err := os.ReadFile(override)
	if err != nil {
		return source{}, fmt.Errorf("--chat_template is neither a Jinja template nor a readable file: %w", err)
	}
	return source{origin: override, plain: string(text)}, nil
}

// configuredSource reads a chat_template field: a template, or a list of named ones.
func configuredSource(path string, field jsontext.Value) (source, error) {
	src := source{origin: path}
	var named []struct {
		Name     string `json:"name"`
		Template string `json:"template"`
	}
	var err error
	if field.Kind() == '[' {
		err = json.Unmarshal(field, &named)
	} else if len(field) > 0 {
		err = json.Unmarshal(field, &src.plain)
	}
	if err != nil {
		return src, fmt.Errorf("load %s: chat_template must be a string or a list of named templates: %w", path, err)
	}
	for _, entry := range named {
		switch entry.Name {
		case "default":
			src.plain = entry.Template
		case "tool_use":
			src.withTools = entry.Template
		}
	}
	if src.plain == "" {
		return src, ErrNoTemplate
	}
	return src, nil
}

func newTemplate(src source, specialTokens map[string]string) (t *Template, err error) {
	if strings.TrimSpace(src.plain) == "" {
		return nil, errors.New("it is empty")
	}
	t = &Template{specialTokens: specialTokens}
	if src.withTools == "" {
		t.file = src.plain
	}
	if t.plain, err = compile(src.plain); err != nil {
		return nil, err
	}
	if src.withTools != "" {
		if t.withTools, err = compile(src.withTools); err != nil {
			return nil, fmt.Errorf("tool_use: %w", err)
		}
	}
	_, err = t.Render(Input{Messages: jsontext.Value(`[{"role":"user","content":"Hello"}]`), AddGenerationPrompt: true})
	// A template that turns the trial down, say for want of a system message, does work.
	if _, refused := errors.AsType[refusal](err); err != nil && !refused {
		return nil, err
	}
	t.calls = findCallStyle(*t)
	return t, nil
}

var unixNewlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// compile reads text as Python's Jinja does: any line ending is \n, and a final one is dropped.
func compile(text string) (template *jinja.Template, err error) {
	defer panicToError(&err)
	return jinja.Compile(strings.TrimSuffix(unixNewlines.Replace(text), "\n"))
}
