// Package tokenizer turns text into token ids and back, from a model's tokenizer.json
// or from the vocabulary in a GGUF file.
//
// It reads byte-level and byte-fallback BPE and gives the ids that transformers gives; a file
// with any other component is refused at load. Chat templates are left to package chat, and
// stop strings to package output.
package tokenizer

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
)

// Tokenizer is a loaded tokenizer. It never changes, so it is safe for concurrent use.
type Tokenizer struct {
	// The stages of encoding, in order.
	rawTokens        tokenMatcher // added tokens that are found before normalizing
	normalizer       normalizer
	normalizedTokens tokenMatcher
	preTokenizer     preTokenizer
	model            *bpe
	frame            frame

	shares  byteShares
	decoder decoding
	tokens  []token // by id
	eos     int32
	digest  string
	memo    *memo // nil unless it is Remembering
}

// token is what decoding needs to know of an id.
type token struct {
	bytes   string
	special bool
}

// noToken stands where an id is absent.
const noToken = -1

// file is tokenizer.json. Its truncation and padding are not read, as transformers turns both
// off unless a call asks for them.
type file struct {
	AddedTokens   []addedToken       `json:"added_tokens"`
	Normalizer    *normalizerSpec    `json:"normalizer"`
	PreTokenizer  *preTokenizerSpec  `json:"pre_tokenizer"`
	Model         modelSpec          `json:"model"`
	PostProcessor *postProcessorSpec `json:"post_processor"`
	Decoder       *decoderSpec       `json:"decoder"`
}

// Load reads the tokenizer of a GGUF file, or a folder's tokenizer.json with the settings that ReadConfig reads.
func Load(model string) (*Tokenizer, error) {
	files, err := open(model)
	if err != nil {
		return nil, err
	}
	data, path, err := files(mainFile)
	if err != nil {
		return nil, fmt.Errorf("load tokenizer: %w", err)
	}
	config, err := readConfig(files, model)
	if err != nil {
		return nil, err
	}
	t, err := parse(data, config)
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", path, err)
	}
	return t, nil
}

func parse(data []byte, config *Config) (*Tokenizer, error) {
	var f file
	// Looking for duplicates would keep a second copy of the vocabulary.
	if err := json.Unmarshal(data, &f, jsontext.AllowDuplicateNames(true)); err != nil {
		return nil, err
	}
	if err := f.Model.check(); err != nil {
		return nil, err
	}
	config.adjust(&f)

	t := &Tokenizer{}
	if err := t.buildStages(&f); err != nil {
		return nil, err
	}
	merged := make(chan error)
	go func() { merged <- t.model.indexMerges(&f.Model.Vocab, f.Model.Merges) }()
	t.digest = digest(data, config)
	if f.Model.IgnoreMerges {
		t.model.indexWords(&f.Model.Vocab)
	}
	t.buildVocabulary(&f, config)
	t.shares = newByteShares(&f.Model.Vocab, t.model, &t.preTokenizer)
	if err := cmp.Or(<-merged, t.frame.check(t.Size())); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *Tokenizer) buildStages(f *file) (err error) {
	if err := t.normalizer.add(f.Normalizer); err != nil {
		return err
	}
	if err := t.preTokenizer.add(f.PreTokenizer); err != nil {
		return err
	}
	if err := t.frame.add(f.PostProcessor); err != nil {
		return err
	}
	if t.decoder, err = newDecoding(f.Decoder); err != nil {
		return err
	}
	t.model, err = newBPE(&f.Model, t.preTokenizer.byteLevel)
	return err
}

// buildVocabulary lays out the model's tokens, then the added ones. As in the reference, an added
// token that the model lacks takes the next free id.
func (t *Tokenizer) buildVocabulary(f *file, config *Config) {
	ids := f.Model.Vocab.ids
	t.tokens = t.decoder.tokensOf(&f.Model.Vocab)
	t.eos = noToken
	for _, added := range config.addedTokens(f.AddedTokens) {
		id, known := ids[added.Content]
		if !known {
			id = int32(len(t.tokens))
			t.tokens = append(t.tokens, token{})
		}
		text, matcher := added.Content, &t.rawTokens
		if added.Normalized {
			text, matcher = t.normalizer.apply(text), &t.normalizedTokens
		}
		matcher.add(text, id, added)
		// The reference no longer knows a token as special once the normalizer has changed it.
		t.tokens[id] = token{bytes: string(t.decoder.appendBytes(nil, text)), special: added.Special && text == added.Content}
		if added.Content == config.SpecialTokens["eos_token"] {
			t.eos = id
		}
	}
}

func digest(data []byte, config *Config) string {
	hash := sha256.New()
	hash.Write(data)
	hash.Write(config.digest)
	return hex.EncodeToString(hash.Sum(nil))
}

// Size is the number of ids, added tokens included. A model may have more rows than this.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// Digest is a hash, in hexadecimal, of everything that Load read.
func (t *Tokenizer) Digest() string { return t.digest }

// EOS is the id of the tokenizer's eos_token, if it names one.
func (t *Tokenizer) EOS() (id int32, ok bool) { return t.eos, t.eos != noToken }

// TokenBytes returns a copy of one token's own bytes, which may be only a part of a character.
// An id outside the vocabulary has none, since models pad theirs.
func (t *Tokenizer) TokenBytes(id int32) []byte { return []byte(t.token(id).bytes) }

func (t *Tokenizer) token(id int32) token {
	if id < 0 || int(id) >= len(t.tokens) {
		return token{}
	}
	return t.tokens[id]
}

func unsupported(component, name string) error {
	return fmt.Errorf("%s %q is not supported: use a model with a byte-level or byte-fallback BPE tokenizer", component, name)
}
