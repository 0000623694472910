package bench

import (
	"encoding/json/jsontext"
	"fmt"
)

// MaxRequests bounds a run, whose samples are all kept in memory.
const MaxRequests = 1_000_000

// A Workload is what to send: a [Synthetic], a [Dataset] or a [Trace].
type Workload interface {
	fmt.Stringer
	// NeedsChat says that the requests cannot be put as completions.
	NeedsChat() bool
	// conversations gives each run of one seed the same lengths and times, and
	// other text, so that no run finds an earlier one's prompts in a cache.
	conversations(seed uint64, run int) []conversation
}

// A conversation is requests that are sent one after the other, each with all that was said before.
type conversation struct {
	// atSeconds is when it arrives, before a [Load] scales that. The first is at 0.
	atSeconds float64
	// history is messages before the first turn.
	history []jsontext.Value
	turns   []turn
}

type turn struct {
	prompt       prompt
	outputTokens int
}

// Synthetic is made-up conversations.
type Synthetic struct {
	Count, Turns int
	Mix          Mix
	// Each conversation opens with one of Prefixes passages of PrefixTokens.
	Prefixes, PrefixTokens int
}

// NeedsChat implements [Workload].
func (s Synthetic) NeedsChat() bool { return s.Turns > 1 }

func (s Synthetic) String() string {
	text := fmt.Sprintf("%d requests of %s", s.Count, s.Mix)
	if s.Turns > 1 {
		text = fmt.Sprintf("%d chats of %d turns, each of %s", s.Count, s.Turns, s.Mix)
	}
	if s.PrefixTokens > 0 {
		text += fmt.Sprintf(", after a shared prefix of %d tokens (%d in all)", s.PrefixTokens, s.Prefixes)
	}
	return text
}

func (s Synthetic) conversations(seed uint64, run int) []conversation {
	shapes, text := stream(seed, shapeStream), stream(seed, textStream+run)
	firstPrefix := text.Uint64()
	all := poisson(s.Count, seed)
	for i, class := range s.Mix.deal(s.Count, shapes) {
		passages := []passage{{firstPrefix + uint64(i%s.Prefixes), s.PrefixTokens}}
		for range s.Turns {
			passages = append(passages, passage{text.Uint64(), class.Input.draw(shapes)})
			all[i].turns = append(all[i].turns, turn{prompt{passages: passages}, class.Output.draw(shapes)})
			passages = nil
		}
	}
	return all
}

// poisson returns n empty conversations with exponential gaps between them.
func poisson(n int, seed uint64) []conversation {
	rng := stream(seed, arrivalStream)
	all := make([]conversation, n)
	for i := 1; i < n; i++ {
		all[i].atSeconds = all[i-1].atSeconds + rng.ExpFloat64()
	}
	return all
}
