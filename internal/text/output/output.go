// Package output turns generated token ids into the text of a reply, streamed or not.
//
// It joins characters that span tokens and finds stop strings. End tokens and length limits are
// left to the engine.
package output

import "baton/internal/text/tokenizer"

// Options are the request's settings that shape its text.
type Options struct {
	// Stop ends the text at the first of these strings to be completed; of several that end
	// together, the longest counts. One that is empty or not UTF-8 never matches.
	Stop []string
	// MinTokens is how many tokens come first, in which no completed stop string counts.
	MinTokens int
	// IncludeStop keeps the matched stop string in the text.
	IncludeStop bool
	// SkipSpecialTokens leaves special tokens out of the text, and so out of stop matching.
	SkipSpecialTokens bool
	// Marks puts, for a parser, one byte that is not UTF-8 in the place of each of these tokens.
	// No stop string matches a mark, or across one.
	Marks map[int32]byte
}

// Piece is what one token adds to the reply.
type Piece struct {
	Text    string // valid UTF-8 and marks; empty while everything new is withheld
	Stopped bool   // a stop string has matched, and the text is complete
	Stop    string // the one that matched
}

// Text is the text of one choice. Its state follows from the prompt and the ids pushed, so
// pushing them again, on any worker, gives the same pieces. It is not safe for concurrent use.
type Text struct {
	decoder     *tokenizer.Decoder
	marks       map[int32]byte
	stops       stopSet
	includeStop bool
	untilStops  int // tokens to push before stop strings count
	unsent      []byte
	matched     string
}

// New starts a text that continues prompt, so a first token keeps its leading space and may
// finish the prompt's last character. With a nil prompt the text starts afresh, as a chat answer does.
func New(tok *tokenizer.Tokenizer, prompt []int32, options Options) *Text {
	t := &Text{
		decoder:     tok.NewDecoder(options.SkipSpecialTokens),
		marks:       options.Marks,
		stops:       newStopSet(options.Stop),
		includeStop: options.IncludeStop,
		untilStops:  options.MinTokens + 1,
	}
	for _, id := range prompt {
		t.unsent = t.decoder.Append(t.unsent, id)[:0]
	}
	return t
}

// Push takes the next generated token. Once a stop string has matched, it adds no more text.
func (t *Text) Push(id int32) Piece {
	if t.matched != "" {
		return Piece{Stopped: true, Stop: t.matched}
	}
	t.untilStops = max(t.untilStops-1, 0)
	if mark, marked := t.marks[id]; marked {
		t.extend(append(t.decoder.Flush(t.unsent), mark))
	} else {
		t.extend(t.decoder.Append(t.unsent, id))
	}
	ready := len(t.unsent)
	if t.matched == "" && !t.includeStop {
		ready -= t.stops.partialBytes()
	}
	return Piece{Text: t.take(ready), Stopped: t.matched != "", Stop: t.matched}
}

// Flush returns the withheld text, when the request ends for any reason but a stop string.
func (t *Text) Flush() string {
	if t.matched != "" {
		return ""
	}
	t.extend(t.decoder.Flush(t.unsent))
	return t.take(len(t.unsent))
}

// extend replaces the unsent text by a longer one, cut at a stop string if the new part completes one.
func (t *Text) extend(text []byte) {
	for i := len(t.unsent); i < len(text); i++ {
		if stop := t.stops.advance(text[i]); stop != "" && t.untilStops == 0 {
			t.matched, text = stop, text[:i+1]
			if !t.includeStop {
				text = text[:len(text)-len(t.matched)]
			}
			break
		}
	}
	t.unsent = text
}

func (t *Text) take(n int) string {
	text := string(t.unsent[:n])
	t.unsent = t.unsent[n:]
	return text
}
