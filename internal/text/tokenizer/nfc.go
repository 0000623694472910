package tokenizer

import (
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// nfc returns text in Normalization Form C. Package norm breaks up a run of over 30 combining
// marks with a joiner, which the reference does not, so such a text is done over the slow way.
//
// The reference's Unicode tables are older, so it leaves in place some recent marks that this reorders.
func nfc(text string) string {
	normal := norm.NFC.String(text)
	if strings.Count(normal, norm.GraphemeJoiner) == strings.Count(text, norm.GraphemeJoiner) {
		return normal
	}
	return compose(decompose(text))
}

// decompose returns text in Normalization Form D, however long its runs of marks.
func decompose(text string) []byte {
	out := make([]byte, 0, len(text))
	marks := map[uint8][]byte{} // the current run, by combining class
	flush := func() {
		if len(marks) == 0 {
			return
		}
		for _, class := range slices.Sorted(maps.Keys(marks)) {
			out = append(out, marks[class]...)
		}
		clear(marks)
	}
	for char := range strings.SplitSeq(text, "") {
		if norm.NFD.PropertiesString(char).Decomposition() != nil {
			char = norm.NFD.String(char)
		}
		for part := range strings.SplitSeq(char, "") {
			if class := norm.NFD.PropertiesString(part).CCC(); class != 0 {
				marks[class] = append(marks[class], part...)
			} else {
				flush()
				out = append(out, part...)
			}
		}
	}
	flush()
	return out
}

// compose joins each character to the last base character, where the two have a composed form
// and no mark of the same class stands between them.
func compose(text []byte) string {
	var out strings.Builder
	var base string
	var marks []byte // those since base that did not join it
	var lastClass uint8
	for char := range strings.SplitSeq(string(text), "") {
		properties := norm.NFC.PropertiesString(char)
		if base != "" && !properties.BoundaryBefore() && (len(marks) == 0 || lastClass < properties.CCC()) {
			if joined := norm.NFC.String(base + char); utf8.RuneCountInString(joined) == 1 {
				base = joined
				continue
			}
		}
		if lastClass = properties.CCC(); lastClass != 0 {
			marks = append(marks, char...)
			continue
		}
		out.WriteString(base)
		out.Write(marks)
		base, marks = char, marks[:0]
	}
	out.WriteString(base)
	out.Write(marks)
	return out.String()
}
