package grammar

import (
	"encoding/json/v2"
	"os"
	"testing"
	"time"

	"baton/internal/text/tokenizer"
)

// maskWork is what tools/grammar_bench.py gives to each engine.
type maskWork struct {
	Tokenizer string `json:"tokenizer"`
	End       int32  `json:"end"`
	Cases     []struct {
		Schema    string    `json:"schema"`
		Instances [][]int32 `json:"instances"`
	} `json:"cases"`
}

// maskTimes is one case's result, in microseconds. An instance that is not admitted has no times.
type maskTimes struct {
	Compile   float64     `json:"compile"`
	Instances [][]float64 `json:"instances"`
}

// BenchmarkMasks is Baton's part in tools/grammar_bench.py, and answers in a file beside the work.
func BenchmarkMasks(b *testing.B) {
	path := os.Getenv("BATON_MASK_WORK")
	if path == "" {
		b.Skip("make bench-grammar runs this")
	}
	var work maskWork
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	data, err := os.ReadFile(path)
	check(err)
	check(json.Unmarshal(data, &work))
	tok, err := tokenizer.Load(work.Tokenizer)
	check(err)
	vocabulary := make([]Entry, tok.Size())
	for id := range int32(tok.Size()) {
		vocabulary[id] = Entry{Bytes: string(tok.TokenBytes(id)), Special: tok.Special(id)}
	}
	compiler, mask := NewCompiler(vocabulary, []int32{work.End}), make([]uint64, (tok.Size()+63)/64)
	results := make([]maskTimes, len(work.Cases))
	for i, one := range work.Cases {
		began := time.Now()
		g, err := compiler.Compile(b.Context(), "schema", jsonOf(one.Schema))
		results[i].Compile, results[i].Instances = microseconds(began), make([][]float64, len(one.Instances))
		for j := 0; err == nil && j < len(one.Instances); j++ {
			results[i].Instances[j] = timeMasks(g.NewMatcher(0, []int32{work.End}), mask, one.Instances[j])
		}
	}
	data, err = json.Marshal(results)
	check(err)
	check(os.WriteFile(path+".baton", data, 0o600))
}

func microseconds(since time.Time) float64 { return time.Since(since).Seconds() * 1e6 }

func timeMasks(m *Matcher, mask []uint64, ids []int32) (times []float64) {
	for i, id := range ids {
		began := time.Now()
		m.Allow(mask, ids[:i])
		if times = append(times, microseconds(began)); !has(mask, id) {
			return nil
		}
	}
	return times
}
