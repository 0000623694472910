package tokenizer

import (
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// Config is what the files beside tokenizer.json say about the tokenizer.
type Config struct {
	// SpecialTokens maps names such as "bos_token" to their text.
	SpecialTokens map[string]string
	// ChatTemplate is the chat_template field as written, or empty.
	ChatTemplate jsontext.Value

	class          string
	legacy         bool
	addPrefixSpace *bool
	declared       []addedToken // added_tokens_decoder, by id
	special        []addedToken // those with a name, then the others
	digest         []byte
}

// configFile is tokenizer_config.json.
type configFile struct {
	Class              string             `json:"tokenizer_class"`
	Legacy             bool               `json:"legacy"`
	AddPrefixSpace     *bool              `json:"add_prefix_space"`
	SplitSpecialTokens bool               `json:"split_special_tokens"`
	SanitizeTokens     bool               `json:"sanitize_control_tokens"`
	Declared           map[int]addedToken `json:"added_tokens_decoder"`
	ChatTemplate       jsontext.Value     `json:"chat_template"`
}

// ReadConfig reads a folder's tokenizer_config.json, special_tokens_map.json and the model_type in
// config.json, any of which may be absent, or what a GGUF file has of the same.
func ReadConfig(model string) (*Config, error) {
	files, err := open(model)
	if err != nil {
		return nil, err
	}
	return readConfig(files, model)
}

func readConfig(files source, dir string) (*Config, error) {
	var (
		settings configFile
		fields   map[string]jsontext.Value
		older    map[string]jsontext.Value
		model    struct {
			Type string `json:"model_type"`
		}
	)
	settingsData, err := files.readOptional(settingsFile, &settings, &fields)
	if err != nil {
		return nil, err
	}
	if settings.SplitSpecialTokens || settings.SanitizeTokens {
		return nil, fmt.Errorf("load %s: split_special_tokens and sanitize_control_tokens are not supported: set them to false", filepath.Join(dir, settingsFile))
	}
	var olderData []byte
	if settings.Declared == nil { // which otherwise supersedes this file
		if olderData, err = files.readOptional("special_tokens_map.json", &older); err != nil {
			return nil, err
		}
	}
	if _, err := files.readOptional("config.json", &model); err != nil {
		return nil, err
	}

	c := &Config{
		ChatTemplate:   settings.ChatTemplate,
		class:          chooseClass(settings.Class, model.Type),
		legacy:         settings.Legacy,
		addPrefixSpace: settings.AddPrefixSpace,
	}
	for _, id := range slices.Sorted(maps.Keys(settings.Declared)) {
		c.declared = append(c.declared, settings.Declared[id])
	}
	if err := c.readSpecialTokens(fields, older); err != nil {
		return nil, fmt.Errorf("load special tokens from %s: %w", dir, err)
	}
	sum := sha256.Sum256(slices.Concat(settingsData, []byte{0}, olderData, []byte{0}, []byte(c.class)))
	c.digest = sum[:]
	return c, nil
}

// readOptional decodes a JSON file, if it exists, into each target.
func (files source) readOptional(name string, targets ...any) ([]byte, error) {
	data, path, err := files(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("load tokenizer: %w", err)
	}
	for _, target := range targets {
		if err := json.Unmarshal(data, target, jsontext.AllowDuplicateNames(true)); err != nil {
			return nil, fmt.Errorf("load %s: %w", path, err)
		}
	}
	return data, nil
}

// standardNames is in the order in which transformers gives ids to the tokens that lack one.
var standardNames = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

// readSpecialTokens collects the special tokens of the class and of the files; the last one wins.
func (c *Config) readSpecialTokens(files ...map[string]jsontext.Value) error {
	named := make(map[string]addedToken)
	for name, text := range classTokens[c.class] {
		named[name] = addedToken{Content: text}
	}
	var unnamed []addedToken
	for _, fields := range files {
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			if err := readSpecialField(name, fields[name], named, &unnamed); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	c.SpecialTokens = make(map[string]string)
	for _, name := range slices.Concat(standardNames, slices.Sorted(maps.Keys(named))) {
		if token := named[name]; token.Content != "" && c.SpecialTokens[name] == "" {
			c.SpecialTokens[name] = token.Content
			c.special = append(c.special, token)
		}
	}
	c.special = append(c.special, unnamed...)
	return nil
}

func readSpecialField(name string, value jsontext.Value, named map[string]addedToken, unnamed *[]addedToken) (err error) {
	isGroup := name == "extra_special_tokens" || name == "additional_special_tokens"
	switch kind := value.Kind(); {
	case isGroup && kind == '[':
		err = json.Unmarshal(value, unnamed)
	case isGroup && kind == '{':
		err = json.Unmarshal(value, &named)
	case strings.HasSuffix(name, "_token") && (kind == '"' || kind == '{' || kind == 'n'): // not add_bos_token
		var token addedToken
		err = json.Unmarshal(value, &token)
		named[name] = token
	}
	return err
}

// addedTokens returns tokenizer.json's added tokens with those of the config. A declared token
// replaces one with the same text; a special token is added only if there is none. A token
// with a name is special whatever the files say.
func (c *Config) addedTokens(fromFile []addedToken) []addedToken {
	var all []addedToken
	places := map[string]int{}
	for _, token := range slices.Concat(fromFile, c.declared) {
		if i, ok := places[token.Content]; ok {
			all[i] = token
		} else if token.Content != "" {
			places[token.Content] = len(all)
			all = append(all, token)
		}
	}
	for _, token := range c.special {
		if _, ok := places[token.Content]; !ok && token.Content != "" {
			token.Special = true
			places[token.Content] = len(all)
			all = append(all, token)
		}
	}
	for _, text := range c.SpecialTokens {
		all[places[text]].Special = true
	}
	return all
}
