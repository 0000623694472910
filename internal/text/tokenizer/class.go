package tokenizer

import (
	"slices"
	"strings"
)

// Since version 5, transformers lets a tokenizer's Python class replace parts of tokenizer.json.
// This file repeats the replacements that change the ids of real models.
const (
	gpt2Class  = "GPT2Tokenizer"
	llamaClass = "LlamaTokenizer"
	qwen2Class = "Qwen2Tokenizer"
	gemmaClass = "GemmaTokenizer"
)

// classTokens is each class's special tokens, for the names that the files leave out.
var classTokens = map[string]map[string]string{
	gpt2Class:  {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>"},
	llamaClass: {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
	qwen2Class: {"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>", "pad_token": "<|endoftext|>"},
	gemmaClass: {"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>"},
}

// chooseClass returns the class that transformers picks, or "" if it takes tokenizer.json as it is.
func chooseClass(declared, modelType string) string {
	switch {
	case slices.Contains([]string{"mistral", "mixtral", "phi3"}, modelType):
		return ""
	case modelType == "qwen2", declared == "" && modelType == "qwen3":
		return qwen2Class
	case declared == "" && modelType == "gpt2":
		return gpt2Class
	default:
		return strings.TrimSuffix(declared, "Fast")
	}
}

// adjust makes the class's replacements in f.
func (c *Config) adjust(f *file) {
	switch {
	case c.class == gpt2Class:
		// This drops the Digits step of SmolLM2's file.
		f.Normalizer, f.Model.UnkToken = nil, ""
		f.PreTokenizer = &preTokenizerSpec{Type: "ByteLevel", AddPrefixSpace: new(c.addPrefixSpace != nil && *c.addPrefixSpace)}
	case c.class == llamaClass && f.Model.ByteFallback: // DeepSeek names this class for a byte-level file
		c.adjustLlama(f)
	}
}

func (c *Config) adjustLlama(f *file) {
	const space = "▁"
	f.Normalizer = nil
	f.PreTokenizer = &preTokenizerSpec{
		Type: "Metaspace", Replacement: space, PrependScheme: "first", AddPrefixSpace: c.addPrefixSpace, Split: new(false),
	}
	if c.legacy {
		f.PreTokenizer.PrependScheme = "always"
	}
	f.Decoder = &decoderSpec{Type: "Sequence", Decoders: []decoderSpec{
		{Type: "Replace", Pattern: patternSpec{String: space}, Content: " "}, {Type: "ByteFallback"}, {Type: "Fuse"},
	}}
	if orTrue(c.addPrefixSpace) {
		f.Decoder.Decoders = append(f.Decoder.Decoders, decoderSpec{Type: "Strip", Content: " ", Start: 1})
	}
}
