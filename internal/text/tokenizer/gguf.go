package tokenizer

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io/fs"
	"slices"

	"baton/internal/gguf"
)

const useOriginal = "name the original model's tokenizer with --tokenizer"

type object = map[string]any

// translate writes what a GGUF file says of its tokenizer as one of the usual files.
func translate(m *gguf.Metadata, name string) ([]byte, error) {
	if name != mainFile && name != settingsFile {
		return nil, fs.ErrNotExist
	}
	v := ggufVocabulary{m, m.Texts(gguf.TokensKey), m.Ints(gguf.TokenTypesKey)}
	if len(v.tokens) == 0 || v.types != nil && len(v.types) != len(v.tokens) {
		return nil, fmt.Errorf("it has %d tokens and %d token types: %s", len(v.tokens), len(v.types), useOriginal)
	}
	describe := v.settings
	if name == mainFile {
		describe = v.tokenizer
	}
	content, err := describe()
	if err := cmp.Or(m.Err(), err); err != nil {
		return nil, fmt.Errorf("%w: %s", err, useOriginal)
	}
	return json.Marshal(content, json.Deterministic(true), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
}

type ggufVocabulary struct {
	*gguf.Metadata
	tokens []string
	types  []int // nil if all are normal
}

func (v ggufVocabulary) typeOf(id int) int {
	if v.types == nil {
		return gguf.NormalToken
	}
	return v.types[id]
}

// special returns the id of a token such as "bos", or noToken.
func (v ggufVocabulary) special(name string) (int, error) {
	key := "tokenizer.ggml." + name + "_token_id"
	id := v.Int(key, noToken)
	if id < noToken || id >= len(v.tokens) {
		return noToken, fmt.Errorf("%s is %d, but there are %d tokens", key, id, len(v.tokens))
	}
	return id, nil
}

func (v ggufVocabulary) settings() (object, error) {
	settings := object{}
	for field, name := range map[string]string{"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"} {
		id, err := v.special(name)
		if err != nil {
			return nil, err
		}
		// Some converters name a plain token where the model has none; making it special would change ids.
		if id != noToken && (v.types == nil || v.types[id] != gguf.NormalToken || name == "eos") {
			settings[field] = v.tokens[id]
		}
	}
	if plain := v.Text("tokenizer.chat_template"); plain != "" {
		settings["chat_template"] = []object{
			{"name": "default", "template": plain}, {"name": "tool_use", "template": v.Text("tokenizer.chat_template.tool_use")},
		}
	}
	return settings, nil
}

func (v ggufVocabulary) tokenizer() (file object, err error) {
	addsBOS := true
	switch kind := v.Text("tokenizer.ggml.model"); kind {
	case "gpt2":
		pre := v.Text("tokenizer.ggml.pre")
		family, known := byteLevelFamilies[pre]
		if !known {
			return nil, fmt.Errorf("its pre-tokenizer (tokenizer.ggml.pre) %q is unknown, so the ids could be wrong", pre)
		}
		file, addsBOS = v.byteLevel(family), family.addsBOS
	case "llama":
		if file, err = v.sentencePiece(); err != nil {
			return nil, err
		}
	default:
		return nil, fmt.Errorf("its kind of tokenizer (tokenizer.ggml.model) %q is not supported", kind)
	}
	added := []addedToken{}
	for id, text := range v.tokens {
		if kind := v.typeOf(id); kind == gguf.ControlToken || kind == gguf.UnknownToken || kind == gguf.UserDefinedToken {
			added = append(added, addedToken{Content: text, Special: kind != gguf.UserDefinedToken})
		}
	}
	file["added_tokens"] = added
	file["post_processor"], err = v.postProcessor(addsBOS)
	return file, err
}

func (v ggufVocabulary) postProcessor(addsBOS bool) (object, error) {
	single, ids := []object{{"Sequence": object{"id": "A"}}}, object{}
	for place, name := range []string{"bos", "eos"} {
		id, err := v.special(name)
		if err != nil {
			return nil, err
		}
		if id != noToken && v.Bool("tokenizer.ggml.add_"+name+"_token", addsBOS && name == "bos") {
			single, ids[name] = slices.Insert(single, place*len(single), object{"SpecialToken": object{"id": name}}), object{"ids": []int{id}}
		}
	}
	return object{"type": "TemplateProcessing", "single": single, "special_tokens": ids}, nil
}

// numbered is tokens by id, which JSON has as an object.
type numbered []string

// MarshalJSONTo spares a large vocabulary being put in a map and sorted.
func (n numbered) MarshalJSONTo(enc *jsontext.Encoder) error {
	err := enc.WriteToken(jsontext.BeginObject)
	for id, text := range n {
		err = cmp.Or(err, enc.WriteToken(jsontext.String(text)), enc.WriteToken(jsontext.Int(int64(id))))
	}
	return cmp.Or(err, enc.WriteToken(jsontext.EndObject))
}

func (v ggufVocabulary) byteLevel(family byteLevelFamily) object {
	var steps []object
	for _, pattern := range family.splits {
		steps = append(steps, object{"type": "Split", "pattern": object{"Regex": pattern}, "behavior": isolated})
	}
	file := object{
		"pre_tokenizer": object{"type": "Sequence", "pretokenizers": append(steps, object{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false})},
		"model":         object{"type": "BPE", "vocab": numbered(v.tokens), "merges": v.Texts("tokenizer.ggml.merges"), "ignore_merges": family.wholeWords},
		"decoder":       object{"type": "ByteLevel"},
	}
	if family.composes {
		file["normalizer"] = object{"type": "NFC"}
	}
	return file
}

func (v ggufVocabulary) sentencePiece() (object, error) {
	const space = "▁"
	scores := v.Floats("tokenizer.ggml.scores")
	if len(scores) != len(v.tokens) {
		return nil, fmt.Errorf("it has %d tokens and %d scores", len(v.tokens), len(scores))
	}
	normalizers := []object{{"type": "Replace", "pattern": object{"String": " "}, "content": space}}
	decoders := []object{{"type": "Replace", "pattern": object{"String": space}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}}
	if v.Bool("tokenizer.ggml.add_space_prefix", true) {
		normalizers = append(normalizers, object{"type": "Prepend", "prepend": space})
		decoders = append(decoders, object{"type": "Strip", "content": " ", "start": 1})
	}
	return object{
		"normalizer": object{"type": "Sequence", "normalizers": normalizers},
		"model":      object{"type": "BPE", "vocab": numbered(v.tokens), "merges": v.mergesByScore(scores), "byte_fallback": true},
		"decoder":    object{"type": "Sequence", "decoders": decoders},
	}, nil
}

// mergesByScore lists what SentencePiece does: of all neighbours that make a token, it joins those whose token scores highest.
func (v ggufVocabulary) mergesByScore(scores []float64) (merges [][2]string) {
	const longestPiece = 256 // keeps a damaged token from taking quadratic time
	var ids []int
	known := map[string]bool{}
	for id, text := range v.tokens {
		if v.typeOf(id) == gguf.NormalToken && len(text) <= longestPiece {
			ids, known[text] = append(ids, id), true
		}
	}
	slices.SortStableFunc(ids, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	for _, id := range ids {
		text := v.tokens[id]
		for cut := range text {
			if cut > 0 && known[text[:cut]] && known[text[cut:]] {
				merges = append(merges, [2]string{text[:cut], text[cut:]})
			}
		}
	}
	return merges
}
