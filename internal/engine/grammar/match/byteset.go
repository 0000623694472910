package match

import "math"

// byteSet has a bit for each value of a byte.
type byteSet [4]uint64

var allBytes = byteRange(0, math.MaxUint8)

func byteRange(lo, hi byte) (s byteSet) {
	s.add(lo, hi)
	return s
}

func (s *byteSet) has(b byte) bool { return s[b>>6]>>(b&63)&1 != 0 }

func (s *byteSet) add(lo, hi byte) {
	for word := int(lo >> 6); word <= int(hi>>6); word++ {
		first, last := max(int(lo)-64*word, 0), min(int(hi)-64*word, 63)
		s[word] |= math.MaxUint64 << first & (math.MaxUint64 >> (63 - last))
	}
}

func (s *byteSet) keep(other *byteSet) {
	for i := range s {
		s[i] &= other[i]
	}
}

// split keeps the bytes that are on b's side of other, and says whether that is the inside.
func (s *byteSet) split(other byteSet, b byte) bool {
	inside := other.has(b)
	if !inside {
		other = byteSet{^other[0], ^other[1], ^other[2], ^other[3]}
	}
	s.keep(&other)
	return inside
}
