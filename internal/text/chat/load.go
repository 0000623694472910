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
	"baton/internal/text/reply"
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

// settingsFile is among the Files of a template whose prompts depend on a worker's options.
const settingsFile = "baton_chat.json"

type settings struct {
	Version    int    `json:"version"`
	ToolParser string `json:"tool_parser"`
	Harmony    bool   `json:"harmony"` // in place of any template
}

const settingsVersion = 1

// Load is LoadWith for the parsers that the template calls for.
func Load(dir, override string) (*Template, error) { return LoadWith(dir, override, reply.Names{}) }

// LoadWith returns the chat template for a folder or a GGUF file. It takes the first of override (a file's
// path, or a template), chat_template.jinja, and the chat_template in tokenizer_config.json.
// It renders one turn, so that a broken template fails now and not on a request.
func LoadWith(dir, override string, parsers reply.Names) (*Template, error) {
	config, err := tokenizer.ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	saved, err := readSettings(dir)
	if err != nil {
		return nil, err
	}
	if saved != nil && parsers == (reply.Names{}) {
		parsers.Tools = saved.ToolParser
	}
	src, err := findSource(dir, override, config.ChatTemplate)
	if err != nil && !errors.Is(err, ErrNoTemplate) {
		return nil, err
	}
	own, _ := reply.Names{}.For(src.plain) // auto always fits
	parsers, parsersErr := parsers.For(src.plain + src.withTools)
	harmony := override == "" && (own.Harmony() || parsers.Harmony())
	if saved != nil {
		harmony = override == "" && saved.Harmony
	}
	switch {
	case parsersErr != nil:
		return nil, parsersErr
	case harmony:
		return &Template{Parsers: parsers}, nil
	case err != nil:
		return nil, err
	}
	t, err := newTemplate(src, config.SpecialTokens)
	if err != nil {
		return nil, fmt.Errorf("load chat template from %s: %w; give a working one with --chat_template", src.origin, err)
	}
	t.Parsers = parsers
	return t, nil
}

func readSettings(dir string) (*settings, error) {
	path := filepath.Join(dir, settingsFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || gguf.Is(dir) {
		return nil, nil
	}
	saved := new(settings)
	if err == nil {
		err = json.Unmarshal(text, saved)
	}
	if err == nil && saved.Version != settingsVersion {
		err = fmt.Errorf("its version is %d, not %d: run one release of Baton on routers and workers", saved.Version, settingsVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", path, err)
	}
	return saved, nil
}

// Files is, by name, the files from which Load makes the same prompts, beside the tokenizer's.
func (t *Template) Files() map[string]string {
	saved, _ := json.Marshal(settings{settingsVersion, t.Parsers.Tools, t.plain == nil}) // it has nothing that could fail
	files := map[string]string{settingsFile: string(saved)}
	if t.plain != nil && t.withTools == nil { // only tokenizer_config.json can name several
		files[File] = t.source
	}
	return files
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
	t = &Template{specialTokens: specialTokens, source: src.plain + src.withTools}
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
	t.gaps = findGaps(t)
	return t, nil
}

var unixNewlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// compile reads text as Python's Jinja does: any line ending is \n, and a final one is dropped.
func compile(text string) (template *jinja.Template, err error) {
	defer panicToError(&err)
	return jinja.Compile(strings.TrimSuffix(unixNewlines.Replace(text), "\n"))
}
