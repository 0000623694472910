package gguf

import "slices"

// The keys of a vocabulary that both the model and the tokenizer read.
const (
	TokensKey     = "tokenizer.ggml.tokens"
	TokenTypesKey = "tokenizer.ggml.token_type"
)

// The types of tokens that matter to a reader.
const (
	NormalToken      = 1
	UnknownToken     = 2
	ControlToken     = 3
	UserDefinedToken = 4
)

// turnEnders end a turn in the chat formats of the supported architectures. A file
// names one end token, where the model's generation_config.json may have listed several.
var turnEnders = []string{"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>", "<end_of_turn>", "</s>"}

// EndTokens lists the tokens that end a reply.
func (m *Metadata) EndTokens() (ids []int) {
	for _, name := range []string{"eos", "eot", "eom"} {
		if key := "tokenizer.ggml." + name + "_token_id"; m.Has(key) {
			ids = append(ids, m.Int(key, 0))
		}
	}
	types := m.Ints(TokenTypesKey)
	for id, text := range m.Texts(TokensKey) {
		if id < len(types) && types[id] == ControlToken && slices.Contains(turnEnders, text) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
