package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// behavior says what becomes of the text that a pattern matches.
type behavior string

const (
	isolated           behavior = "Isolated"
	removed            behavior = "Removed"
	mergedWithPrevious behavior = "MergedWithPrevious"
	mergedWithNext     behavior = "MergedWithNext"
	contiguous         behavior = "Contiguous"
)

// cutter cuts a span at the matches of a pattern.
type cutter struct {
	literal  string
	regex    *regexp2.Regexp // nil for a literal
	behavior behavior
	invert   bool // the text between matches is treated as the matches
}

func newCutter(pattern patternSpec, b behavior, invert bool) (*cutter, error) {
	if !slices.Contains([]behavior{isolated, removed, mergedWithPrevious, mergedWithNext, contiguous}, b) {
		return nil, unsupported("pre_tokenizer", fmt.Sprint("Split with behavior ", b))
	}
	c := &cutter{literal: pattern.String, behavior: b, invert: invert}
	if c.literal != "" {
		return c, nil
	}
	if pattern.Regex == "" {
		return nil, errors.New("pre_tokenizer Split has an empty pattern")
	}
	// The files are written for Oniguruma, where ^ and $ match at every line.
	regex, err := regexp2.Compile(pattern.Regex, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return nil, fmt.Errorf("pre_tokenizer Split: %w", err)
	}
	c.regex = regex
	return c, nil
}

// cut reports the parts of s in order. It may use and grow *runes.
func (c *cutter) cut(s span, runes *[]rune, emit func(span)) {
	var start, end int // the part being gathered
	var lastMatched bool
	flush := func() {
		if start < end && (c.behavior != removed || !lastMatched) {
			emit(s.slice(start, end))
		}
		start = end
	}
	extend := func(to int, matched bool) {
		if !c.joins(lastMatched, matched) {
			flush()
		}
		end, lastMatched = to, matched
	}
	c.eachMatch(s.text, runes, func(from, to int) {
		if end < from {
			extend(from, c.invert)
		}
		extend(to, !c.invert)
	})
	if end < len(s.text) {
		extend(len(s.text), c.invert)
	}
	flush()
}

// joins reports whether two neighbouring stretches, each a match or not, stay in one part.
func (c *cutter) joins(leftMatched, rightMatched bool) bool {
	switch c.behavior {
	case mergedWithPrevious:
		return !leftMatched && rightMatched
	case mergedWithNext:
		return leftMatched && !rightMatched
	case contiguous:
		return leftMatched == rightMatched
	default:
		return false
	}
}

// eachMatch reports the byte range of each match.
func (c *cutter) eachMatch(text string, runes *[]rune, yield func(from, to int)) {
	if c.regex != nil {
		c.eachRegexMatch(text, runes, yield)
		return
	}
	for at := 0; ; {
		i := strings.Index(text[at:], c.literal)
		if i < 0 {
			return
		}
		at += i + len(c.literal)
		yield(at-len(c.literal), at)
	}
}

func (c *cutter) eachRegexMatch(text string, runes *[]rune, yield func(from, to int)) {
	input := slices.Grow((*runes)[:0], utf8.RuneCountInString(text))
	for _, r := range text {
		input = append(input, r)
	}
	*runes = input

	var runeAt, byteAt int
	offsetOf := func(runeIndex int) int {
		for ; runeAt < runeIndex; runeAt++ {
			_, size := utf8.DecodeRuneInString(text[byteAt:])
			byteAt += size
		}
		return byteAt
	}
	err := c.regex.FindRunesMatches(input, 0, func(match regexp2.MatchView) bool {
		index, length, _ := match.GroupRange(0)
		from := offsetOf(index)
		yield(from, offsetOf(index+length))
		return true
	})
	if err != nil {
		panic(fmt.Errorf("a search with no limit on time or stack failed: %w", err))
	}
}
