package match

import (
	"errors"
	"fmt"
	"slices"
)

// Matcher follows one output through a grammar. Its answers depend only on the tokens that it is shown: from one
// call to the next they may grow by any number, or be taken back. It keeps the states along the way, to be quick.
// It is safe for concurrent use.
type Matcher struct {
	grammar *Grammar
	prompt  int
	ends    []int32

	// Guarded by grammar.mu.
	arena  *arena
	ids    []int32
	states []term // before each of ids, and after the last. Those from an older arena are unknown.

	// overworked is the latest output whose mask took too many steps, or nil. The matcher has
	// given up on all that begin with it, but on no other: it may have been a draft.
	overworked []int32
}

var errDeadEnd = errors.New("has led to a place where none of this model's tokens fits")

// NewMatcher is for an output that follows that many tokens of prompt, and that ends with one of ends.
func (g *Grammar) NewMatcher(prompt int, ends []int32) *Matcher {
	return &Matcher{grammar: g, prompt: prompt, ends: ends, states: []term{unknown}}
}

// Allow sets the bit of each token that may follow past, which is the prompt and the output so far, and
// clears the others. mask has at least Vocabulary.Words. Where Prepare would fail, as after a wrong draft, it allows only the end.
func (m *Matcher) Allow(mask []uint64, past []int32) {
	m.grammar.mu.Lock()
	defer m.grammar.mu.Unlock()
	state, allowed := m.prepare(past)
	if allowed == nil {
		clear(mask)
	} else {
		m.arena.fill(mask, allowed)
	}
	if allowed == nil || m.arena.nodes[state].nullable {
		for _, id := range m.ends {
			if uint(id) < uint(64*len(mask)) {
				set(mask, id)
			}
		}
	}
}

// Prepare does the work of Allow ahead of time, which then only copies, and allocates nothing.
// Its error says why the output cannot go on from past, as the rest of a sentence about the grammar.
func (m *Matcher) Prepare(past []int32) error {
	m.grammar.mu.Lock()
	defer m.grammar.mu.Unlock()
	switch state, allowed := m.prepare(past); {
	case m.hasGivenUp(past):
		return ErrTooComplex
	case state == nothing:
		return fmt.Errorf("does not admit token %d of the output, which was made elsewhere: give all workers one model and one release", len(m.ids))
	case allowed == nil:
		return errDeadEnd
	}
	return nil
}

// prepare returns no mask if the output cannot go on.
func (m *Matcher) prepare(past []int32) (term, *mask) {
	if m.hasGivenUp(past) {
		return nothing, nil
	}
	defer m.grammar.noteSize()
	state := m.seek(past[m.prompt:])
	allowed := m.arena.maskOf(state)
	if m.arena.work < 0 {
		m.overworked = append([]int32{}, past[m.prompt:]...)
	}
	if m.arena.work < 0 || !allowed.some && !m.arena.nodes[state].nullable {
		return state, nil
	}
	return state, allowed
}

func (m *Matcher) hasGivenUp(past []int32) bool {
	output := past[m.prompt:]
	return m.overworked != nil && slices.Equal(output[:min(len(output), len(m.overworked))], m.overworked)
}

// seek is the state after output. It stops at the first token that does not fit.
func (m *Matcher) seek(output []int32) term {
	shared := 0
	for shared < min(len(output), len(m.ids)) && output[shared] == m.ids[shared] {
		shared++
	}
	m.renew()
	if shared == len(output) && m.states[shared] != unknown {
		return m.states[shared] // and what lies beyond may be wanted again
	}
	for m.states[shared] == unknown {
		shared--
	}
	m.ids, m.states = m.ids[:shared], m.states[:shared+1]
	for _, id := range output[shared:] {
		state := m.arena.after(m.states[len(m.ids)], id)
		if state == nothing || m.arena.work < 0 {
			return nothing
		}
		m.ids, m.states = append(m.ids, id), append(m.states, state)
		m.renew()
	}
	return m.states[len(m.ids)]
}

// renew moves to the grammar's current arena, with the first and the latest state.
func (m *Matcher) renew() {
	old := m.arena
	if m.arena = m.grammar.current(); m.arena == old {
		return
	}
	last := len(m.states) - 1
	if old != nil {
		m.states[last] = m.arena.adopt(old, m.states[last], map[term]term{})
	}
	for i := range last {
		m.states[i] = unknown
	}
	m.states[0] = m.arena.rule(0)
}
