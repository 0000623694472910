package reply_test

import (
	"strings"
	"testing"

	"baton/internal/text/reply"
)

// Each byte of these outputs is a token, unless it is in a marker that the tokenizer has.
func TestABudgetDictatesTheEndOfReasoning(t *testing.T) {
	const spent, header = analysisOpens + "\x02\x03", "<|end|><|start|>assistant<|channel|>"
	marked, spelled := tokenizerWith(t, special, added), tokenizerWith(t, nil, nil)
	qwen, mistral, harmony := newModel(t, marked, "qwen3", "qwen3"), newModel(t, marked, "mistral", "mistral"), newModel(t, marked, "harmony", "harmony")
	for _, c := range []struct {
		model
		opening      reply.Opening
		output, want string // want is all that is dictated next
	}{
		{qwen, reply.Fresh, "<think>\x02", ""},
		{qwen, reply.Fresh, "\n<think>\x02\x03", "</think>"},
		{qwen, reply.Fresh, "<think>\x02\x03\x04", "</think>"}, // a grammar has put it off
		{qwen, reply.InReasoning, "\x02\x03", "</think>"},
		{qwen, reply.Fresh, "<think>\x02</think>\x03\x04", ""},
		{qwen, reply.Fresh, "<think></think><think>\x02\x03", ""},
		{qwen, reply.Fresh, "\x02<think>\x02\x03", ""},
		{mistral, reply.Fresh, "[THINK]\x02\x03", "[/THINK]"},
		{newModel(t, spelled, "qwen3", "qwen3"), reply.Fresh, "<think>\x02\x03", "</think>"},
		{newModel(t, spelled, "qwen3", "qwen3"), reply.InReasoning, "\x02<</think>\x03", ""},
		{harmony, reply.Fresh, spent, header + "f"},
		{harmony, reply.InReasoning, "\x02\x03", header + "f"},
		{harmony, reply.Fresh, analysisOpens + "\x02<|end|><|start|>assistant" + analysisOpens, header + "f"},
		{harmony, reply.Fresh, analysisOpens + "<|channel|>final<|message|>\x02\x03", ""},
		{harmony, reply.Fresh, spent + header + "final<|message|>\x02\x03", ""},
	} {
		budget, ids := c.syntax.NewBudget(2, c.opening, false), c.tok.Encode(c.output, false)
		written := len(ids)
		for next := budget.Next(ids); next != nil && len(ids) < written+50; next = budget.Next(ids) {
			ids = append(ids, next...)
		}
		// The tokenizer decides how much of a channel's name its first token has.
		if got := c.tok.Decode(ids[written:], false); got != c.want && (!strings.HasSuffix(c.want, "f") || !strings.HasPrefix(got, c.want)) {
			t.Errorf("after %q comes %q, want %q", c.output, got, c.want)
		}
		if allocations := testing.AllocsPerRun(1, func() { budget.Next(ids) }); allocations > 0 {
			t.Errorf("%q takes %v allocations", c.output, allocations)
		}
	}
	if qwen.syntax.NewBudget(2, reply.InContent, false) != nil || newModel(t, marked, "qwen3", "none").syntax.NewBudget(2, reply.Fresh, false) != nil {
		t.Error("there is a budget where there can be no reasoning")
	}
}

const analysisOpens = "<|channel|>analysis<|message|>"
