package output

import "unicode/utf8"

// stopSet watches a stream of bytes for stop strings.
type stopSet []stopMatcher

func newStopSet(stops []string) stopSet {
	var set stopSet
	for _, stop := range stops {
		if stop != "" && utf8.ValidString(stop) {
			set = append(set, stopMatcher{stop: stop, borders: []int32{0}})
		}
	}
	return set
}

// advance takes the next byte, and returns the longest stop string that it completes, or "".
func (s stopSet) advance(b byte) (matched string) {
	for i := range s {
		if s[i].advance(b) && len(s[i].stop) > len(matched) {
			matched = s[i].stop
		}
	}
	return matched
}

// partialBytes is how many of the latest bytes may yet become a stop string.
func (s stopSet) partialBytes() (longest int) {
	for i := range s {
		longest = max(longest, int(s[i].length))
	}
	return longest
}

// stopMatcher is a Knuth-Morris-Pratt search, so withheld text is never read twice.
type stopMatcher struct {
	stop   string
	length int32 // the stream ends with stop[:length]
	// borders[i] is the length of the longest shorter prefix that stop[:i+1] ends with. It grows
	// with the match, so a huge stop string costs nothing until the model writes it.
	borders []int32
}

func (m *stopMatcher) advance(b byte) (complete bool) {
	m.length = m.step(m.length, b)
	if known := len(m.borders); known < int(m.length) {
		m.borders = append(m.borders, m.step(m.borders[known-1], m.stop[known]))
	}
	if complete = int(m.length) == len(m.stop); complete {
		m.length = m.borders[m.length-1] // the next match may overlap this one
	}
	return complete
}

// step returns the length of the match after b, given the length before.
func (m *stopMatcher) step(length int32, b byte) int32 {
	for length > 0 && m.stop[length] != b {
		length = m.borders[length-1]
	}
	if m.stop[length] == b {
		length++
	}
	return length
}
