//go:build linux

package main

import (
	"encoding/json/jsontext"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// The fleets: aggregated vLLM workers, or the two roles of an engine.
const pool, vllm, sglang, trtllm = "pool", "vllm", "sglang", "trtllm"

// The ways to pick the worker that reads the prompt.
const roundRobin, approximate, exact = "round robin", "approximate", "exact"

const (
	shortBytes = 1000
	// longBytes of the corpus are about 100,000 tokens.
	longBytes = 340_000
	// conversations is how many different beginnings the shared prompts have.
	conversations = 8
)

// workload is what is sent, and how the workers answer.
type workload struct {
	name, about string
	fleets      []string
	policy      string

	promptBytes, sharedBytes int
	events                   int
	gap                      time.Duration // between events; with none, an answer is one write

	// Requests are sent at rate, if there is one. Otherwise clients find the peak, and then half of that is sent.
	rate    float64
	clients int
	// most is the number of requests after which a phase ends, or 0. It keeps the peers' trees of prompts within memory.
	most int
}

var (
	compared  = []string{pool, vllm, sglang}
	workloads = []workload{
		{name: "short", about: "chats of 1 kB, and 16 events at once", fleets: []string{pool, vllm, sglang, trtllm}, policy: roundRobin,
			promptBytes: shortBytes, events: 16, clients: 32},
		{name: "paced", about: "200 such chats a second, and 32 events 10 ms apart", fleets: compared, policy: roundRobin,
			promptBytes: shortBytes, events: 32, gap: 10 * time.Millisecond, rate: 200},
		long("shared", approximate, longBytes*9/10), long("unseen", approximate, 0),
		long("exact-shared", exact, longBytes*9/10), long("exact-unseen", exact, 0),
		streams(500), streams(5000),
	}
)

func long(name, policy string, sharedBytes int) workload {
	w := workload{
		name: name, about: fmt.Sprintf("prompts of 100,000 tokens, %d%% shared, with an %s index", 100*sharedBytes/longBytes, policy),
		fleets: compared, policy: policy, promptBytes: longBytes, sharedBytes: sharedBytes, events: 16, clients: 4, most: 300,
	}
	if policy == exact {
		w.fleets, w.clients, w.most = []string{pool}, 2, 24
	}
	return w
}

// streams opens n within 2 s, and each lasts for nearly 4.
func streams(n int) workload {
	return workload{
		name: fmt.Sprint("streams-", n), about: fmt.Sprintf("%d streams open at once, each with an event every 250 ms", n), fleets: []string{pool},
		policy: roundRobin, promptBytes: shortBytes, events: 16, gap: 250 * time.Millisecond, rate: float64(n) / 2, most: n,
	}
}

// A long prompt is a completion's, since some routers do not index the messages of a chat.
func (w workload) isChat() bool { return w.policy == roundRobin }

func (w workload) path() string {
	if w.isChat() {
		return "/v1/chat/completions"
	}
	return "/v1/completions"
}

// serialMark precedes a request's number in its prompt.
const serialMark = "Request number "

// prompt is that of a numbered request, as the pieces of a JSON string.
func (w workload) prompt(text *corpus, serial int) (pieces [][]byte) {
	if w.sharedBytes > 0 {
		conversation := serial % conversations
		pieces = append(pieces, fmt.Appendf(nil, `%d is this conversation.\n`, conversation), text.passage(conversation, w.sharedBytes))
	}
	// Unseen prompts differ from their first bytes on.
	opening := fmt.Appendf(nil, `%x\n%s%d.\n`, rand.New(rand.NewPCG(uint64(serial), 0)).Uint64(), serialMark, serial)
	return append(pieces, opening, text.passage(conversations+serial, w.promptBytes-w.sharedBytes))
}

func (w workload) body(text *corpus, serial int) [][]byte {
	before, after := `"prompt":"`, `"`
	if w.isChat() {
		before, after = `"messages":[{"role":"user","content":"`, `"}]`
	}
	return slices.Concat(
		[][]byte{fmt.Appendf(nil, `{"model":%q,%s`, model, before)},
		w.prompt(text, serial),
		[][]byte{fmt.Appendf(nil, `%s,"max_tokens":%d,"temperature":0.7,"stream":true}`, after, w.events)},
	)
}

// corpus is lines of prose, tables and code in a seeded order, escaped for JSON.
type corpus struct {
	text   []byte
	starts []int // of the lines
}

func readCorpus(dir string) (*corpus, error) {
	names, _ := filepath.Glob(filepath.Join(dir, "*.md")) // the pattern is well formed
	var lines []string
	for _, name := range names {
		page, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		lines = slices.AppendSeq(lines, strings.Lines(string(page)))
	}
	if len(lines) == 0 {
		return nil, fmt.Errorf("prompts are made of %s/*.md, and there are none: run this from the repository's root", dir)
	}
	c, random := new(corpus), rand.New(rand.NewPCG(1, 2))
	for len(c.text) < 16*longBytes {
		quoted, err := jsontext.AppendQuote(nil, lines[random.IntN(len(lines))])
		if err != nil {
			return nil, err
		}
		c.starts, c.text = append(c.starts, len(c.text)), append(c.text, quoted[1:len(quoted)-1]...)
	}
	return c, nil
}

// passage is whole lines of at least size bytes.
func (c *corpus) passage(seed, size int) []byte {
	start := c.starts[rand.New(rand.NewPCG(uint64(seed), 1)).IntN(len(c.starts)/2)]
	end, _ := slices.BinarySearch(c.starts, start+size)
	return c.text[start:c.starts[end]]
}
