package output_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"baton/internal/text/output"
	"baton/internal/text/tokenizer"
)

func load(tb testing.TB, kind string) *tokenizer.Tokenizer {
	tb.Helper()
	tok, err := tokenizer.Load("../testdata/" + kind)
	if err != nil {
		tb.Fatal(err)
	}
	return tok
}

func eachKind(t *testing.T, test func(*testing.T, *tokenizer.Tokenizer)) {
	for _, kind := range []string{"bytelevel", "fallback"} {
		t.Run(kind, func(t *testing.T) { test(t, load(t, kind)) })
	}
}

// bytewise spells text with one token for each byte.
func bytewise(tok *tokenizer.Tokenizer, text string) (ids []int32) {
	for i := range len(text) {
		id := int32(0)
		for string(tok.TokenBytes(id)) != text[i:i+1] {
			id++
		}
		ids = append(ids, id)
	}
	return ids
}

// run returns the text of each Push and then of Flush, and the stop string that matched.
func run(text *output.Text, ids []int32) (pieces []string, stop string) {
	for _, id := range ids {
		piece := text.Push(id)
		if pieces = append(pieces, piece.Text); piece.Stopped {
			stop = piece.Stop
		}
	}
	return append(pieces, text.Flush()), stop
}

func expect(t *testing.T, text *output.Text, ids []int32, wantStop string, want ...string) {
	t.Helper()
	if got, stop := run(text, ids); !slices.Equal(got, want) || stop != wantStop {
		t.Errorf("got %q and stop %q, want %q and %q", got, stop, want, wantStop)
	}
}

// A stop string spans three tokens, starting with the first generated one: no part of it is sent.
// Output that only begins like it is sent, even when the length limit ends the request.
func TestG1_StopStringAcrossTokens(t *testing.T) {
	eachKind(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		options := output.Options{Stop: []string{"END"}}
		expect(t, output.New(tok, nil, options), bytewise(tok, "ENDx"), "END", "", "", "", "", "")
		expect(t, output.New(tok, nil, options), bytewise(tok, "ENx"), "", "", "", "ENx", "")
		expect(t, output.New(tok, nil, options), bytewise(tok, "EEN"), "", "", "E", "", "EN")
		expect(t, output.New(tok, bytewise(tok, "EN"), options), bytewise(tok, "D"), "", "D", "")
		options.IncludeStop = true
		expect(t, output.New(tok, nil, options), bytewise(tok, "ENDx"), "END", "E", "N", "D", "", "")
	})
}

// A character of 3 or 4 bytes starts in the first token and ends in later ones: it arrives whole.
func TestG2_CharacterAcrossTokens(t *testing.T) {
	eachKind(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		prompt := tok.Encode("Say", true)
		expect(t, output.New(tok, prompt, output.Options{}), bytewise(tok, "€😀"), "", "", "", "€", "", "", "", "😀", "")
		euro := bytewise(tok, "€")
		expect(t, output.New(tok, euro[:1], output.Options{}), euro[1:], "", "", "€", "")
		expect(t, output.New(tok, prompt, output.Options{}), bytewise(tok, "\n\xe2"), "", "\n", "", "\uFFFD")
	})
}

func TestLeadingSpaceOfSentencePiece(t *testing.T) {
	tok := load(t, "fallback")
	for _, c := range []struct {
		prompt []int32
		want   string
	}{{nil, "the baton"}, {tok.Encode("", true), "the baton"}, {tok.Encode("Pass", true), " the baton"}} {
		pieces, _ := run(output.New(tok, c.prompt, output.Options{SkipSpecialTokens: true}), tok.Encode("the baton", true))
		if got := strings.Join(pieces, ""); got != c.want {
			t.Errorf("after %v: got %q, want %q", c.prompt, got, c.want)
		}
	}
}

// cutByDefinition ends text at the first place where a stop string ends.
func cutByDefinition(text string, options output.Options) (kept, stop string) {
	for end := range len(text) + 1 {
		for _, s := range options.Stop {
			if utf8.ValidString(s) && strings.HasSuffix(text[:end], s) && len(s) > len(stop) {
				stop = s
			}
		}
		if stop != "" && options.IncludeStop {
			return text[:end], stop
		} else if stop != "" {
			return text[:end-len(stop)], stop
		}
	}
	return text, ""
}

func checkAgainstDecode(t *testing.T, tok *tokenizer.Tokenizer, ids []int32, options output.Options) {
	t.Helper()
	pieces, stop := run(output.New(tok, nil, options), ids)
	want, wantStop := cutByDefinition(tok.Decode(ids, options.SkipSpecialTokens), options)
	// Flush cannot report a stop string that the stand-in for an unfinished character completes.
	sameStop := stop == wantStop || stop == "" && strings.HasSuffix(wantStop, "\uFFFD")
	if strings.Join(pieces, "") != want || !sameStop {
		t.Fatalf("%v, %+v: got %q and stop %q, want %q and %q", ids, options, pieces, stop, want, wantStop)
	}
	for _, piece := range pieces {
		if !utf8.ValidString(piece) {
			t.Fatalf("%v, %+v: piece %q is not UTF-8", ids, options, piece)
		}
	}
}

func TestPiecesAreTheDecodedTextUpToAStop(t *testing.T) {
	eachKind(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		rng := rand.New(rand.NewPCG(1, 2))
		units := []string{"a", "a", "a", "b", "b", " ", "the", "€", "₭", "\xe2", "</s>"}
		randomText := func(most int) (text string) {
			for range rng.IntN(most) {
				text += units[rng.IntN(len(units))]
			}
			return text
		}
		for range 2000 {
			options := output.Options{
				Stop:        []string{randomText(7), randomText(7), randomText(4)},
				IncludeStop: rng.IntN(2) == 0, SkipSpecialTokens: rng.IntN(2) == 0,
			}
			checkAgainstDecode(t, tok, tok.Encode(randomText(60), false), options)
		}
	})
}

func FuzzText(f *testing.F) {
	f.Add("aabaabaaab", "aabaaab", "bb", false)
	f.Add("x\xf0\x9f y", "\uFFFD y", "\x9f", true)
	toks := []*tokenizer.Tokenizer{load(f, "bytelevel"), load(f, "fallback")}
	f.Fuzz(func(t *testing.T, text, stop1, stop2 string, include bool) {
		for _, tok := range toks {
			checkAgainstDecode(t, tok, tok.Encode(text, true), output.Options{Stop: []string{stop1, stop2}, IncludeStop: include})
		}
	})
}

// BenchmarkPush withholds a megabyte, to show that the cost of a token does not grow with it.
func BenchmarkPush(b *testing.B) {
	tok := load(b, "bytelevel")
	id := bytewise(tok, "a")[0]
	text := output.New(tok, nil, output.Options{Stop: []string{strings.Repeat("a", 1<<20) + "b"}})
	for b.Loop() {
		text.Push(id)
	}
}

func TestStopStringsCountOnlyAfterMinTokens(t *testing.T) {
	tok := load(t, "bytelevel")
	for least, want := range map[int]string{2: "", 3: "ab", 4: "ab", 5: "ababa!"} {
		pieces, _ := run(output.New(tok, nil, output.Options{Stop: []string{"aba"}, MinTokens: least}), bytewise(tok, "ababa!"))
		if got := strings.Join(pieces, ""); got != want {
			t.Errorf("with %d tokens first: got %q, want %q", least, got, want)
		}
	}
}
