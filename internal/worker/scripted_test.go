package worker

import (
	"encoding/binary"
	"encoding/json/v2"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/sjson"

	"baton/internal/config"
	"baton/internal/testmodel"
	"baton/internal/text/chat"
	"baton/internal/text/tokenizer"
)

// scripted is a simulated chat model that says what a test tells it to: a GPT-2 whose layer adds
// nothing, and whose embedding of each position is that of the token to come. So the length of a
// prompt picks the answer, and all else is a real worker's: prefill, sampling, hand-over and replay.
type scripted struct {
	cfg    config.Worker
	starts map[string]int // the length of prompt that gets each answer
}

const (
	scriptedWidth      = 64
	scriptedVocabulary = 416
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return value
	}
}

// script makes a model with a chat template and answers. It has the markers of Qwen and of harmony.
func script(tb testing.TB, template string, positions int, answers ...string) scripted {
	return scriptOver(tb, scriptedVocabulary, template, positions, answers...)
}

// scriptOver is script for a model that has more ids than its tokenizer.
func scriptOver(tb testing.TB, vocabulary int, template string, positions int, answers ...string) scripted {
	dir := tb.TempDir()
	write := func(name string, content []byte) { must(0, os.WriteFile(filepath.Join(dir, name), content, 0o600))(tb) }
	file := must(os.ReadFile(filepath.Join(testmodel.Dir(tb, "gpt2"), "tokenizer.json")))(tb)
	for marker := range strings.FieldsSeq("<think> </think> <tool_call> </tool_call> <|start|> <|channel|> <|constrain|> <|message|> <|call|> <|return|>") {
		file = must(sjson.SetBytes(file, "added_tokens.-1", fields{"content": marker, "special": marker[1] == '|'}))(tb)
	}
	write("tokenizer.json", file)
	write(chat.File, []byte(template))
	tok := must(tokenizer.Load(dir))(tb)

	s, next := scripted{cfg: configure(tb, "gpt2"), starts: map[string]int{}}, make([]int32, 16)
	for _, answer := range answers {
		s.starts[answer] = len(next) + 1
		next = append(next, tok.Encode(answer+"</s>", false)...)
	}
	next = append(next, make([]int32, max(positions-len(next), 8))...)
	write("model.safetensors", scriptedWeights(tb, vocabulary, next))
	write("config.json", must(json.Marshal(fields{
		"model_type": "gpt2", "dtype": "float32", "eos_token_id": 1, "vocab_size": vocabulary,
		"n_layer": 1, "n_embd": scriptedWidth, "n_inner": scriptedWidth, "n_head": 4, "n_positions": len(next),
	}))(tb))
	s.cfg.Model = dir
	return s
}

// scriptedWeights makes next[i] by far the likeliest token after position i.
func scriptedWeights(tb testing.TB, vocabulary int, next []int32) []byte {
	const w = scriptedWidth
	random, embeddings := rand.New(rand.NewPCG(1, 1)), make([]float32, vocabulary*w)
	for i := range embeddings {
		embeddings[i] = float32(random.IntN(2)*2 - 1)
	}
	header, data := fields{}, []byte{}
	add := func(name string, value func(i int) float32, shape ...int) {
		from, count := len(data), shape[0]
		if len(shape) == 2 {
			count *= shape[1]
		}
		for i := range count {
			data = binary.LittleEndian.AppendUint32(data, math.Float32bits(value(i)))
		}
		header[name] = fields{"dtype": "F32", "shape": shape, "data_offsets": []int{from, len(data)}}
	}
	zero := func(int) float32 { return 0 }
	add("wte.weight", func(i int) float32 { return embeddings[i] }, vocabulary, w)
	add("wpe.weight", func(i int) float32 { return 100 * embeddings[int(next[i/w])*w+i%w] }, len(next), w)
	for _, norm := range []string{"ln_f", "h.0.ln_1", "h.0.ln_2"} {
		add(norm+".weight", func(int) float32 { return 1 }, w)
		add(norm+".bias", zero, w)
	}
	for name, outputs := range map[string]int{"attn.c_attn": 3 * w, "attn.c_proj": w, "mlp.c_fc": w, "mlp.c_proj": w} {
		add("h.0."+name+".weight", zero, w, outputs)
		add("h.0."+name+".bias", zero, outputs)
	}
	text := must(json.Marshal(header))(tb)
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data)
}

// asking is a chat that gets one of the answers.
func (s scripted) asking(answer string) fields {
	length := s.starts[answer]
	return chatting(strings.Repeat("\x01", length)).with(fields{"truncate_prompt_tokens": length, "temperature": 0})
}
