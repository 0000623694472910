package grammar

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

func regexOf(pattern string) *Expr { return Regex("regex", pattern) }
func ebnfOf(rules string) *Expr    { return EBNF("ebnf", rules) }
func tagOf(format string) *Expr    { return StructuralTag("format", []byte(format)) }

var composed = []language{
	{Sequence(Until("</think>"), Repeat(Literal("\n"), 0, 2), jsonOf(`{"type":"null"}`)),
		texts("</think>null", "a < b </thin</think>\n\nnull"), texts("null", "</think>x</think>null", "<|channel|></think>null", "\xff</think>null")},
	{Sequence(Text("abab"), Optional(Literal("abab!"))), texts("", "aba", "xabab!"), texts("abab", "aabab", "abab!x")},
	{Sequence(Literal("<|channel|>a"), Text(), Token(channelToken), Token('x')), texts("<|channel|>a日本<|channel|>x"), texts("ax", "<|channel|>a<|end|>")},
	{Until("<|channel|>b", "c"), texts("a<|channel|>b", "<|channel|>c"), texts("b", "cc")},
	{SpaceStripped(regexOf(" ?a")), texts("a", " a", "  a"), texts("   a")},
	{SpaceStripped(regexOf(" a")), texts("  a"), texts(" a")},
}

var patterns = []language{
	{regexOf(`\d{3}-(a|bc)+`), texts("123-a", "000-bca"), texts("12-a", "123-", "x123-a", "123-ab")},
	{regexOf(`^[\w-.]\s\S[^\s]$`), texts("- é日", ".\u00a0ab"), texts("a a\u3000", "a  a")},
	{regexOf(`.\u00e9\ud83d\ude00\u{65e5}[\b][^]\cJ\/`), texts("aé😀日\b\n\n/"), texts("\né😀日\b\n\n/", "\u2028é😀日\b\n\n/")},
	{regexOf(`(?i)k[[a]\p{Greek}`), texts("K[α", "\u212aAΩ"), texts("k]α", "kaa")},
	{regexOf(`a$b|c[]|d`), texts("d"), texts("ab", "c")},
	{regexOf(`(?=.*\d)(?!a|[)|]\))(?=.*(x|y)).{3}`), texts("1xa", ")y2"), texts("a1x", "bcx", "b12", "1x", "1xab")},
	{regexOf(``), texts(""), texts("a")},
}

var grammars = []language{
	{ebnfOf("# sums\nroot ::= root \"+\" term # left recursion\n  | term\nterm ::= [0-9]+ | \"(\" root \")\""), texts("1", "1+(22+3)+4"), texts("", "1+", "(1", "1++2")},
	{ebnfOf(`root ::= pad b "x" | "a"  b ::= root "y" | "b"  pad ::= "" | "-"`), texts("a", "bx", "ayx", "-bxyx", "--ayxyx"), texts("ay", "-a", "--ayx")},
	{ebnfOf(`root ::= root root | "a" | ""`), texts("", strings.Repeat("a", 60)), texts("b")},
	{ebnfOf(`root ::= "a" root "a" | "b" root "b" | [ab]?`), texts("abba", "ababa", strings.Repeat("a", 41)), texts("ab", "abab")},
	{ebnfOf(`root ::= [^\x00-\x1f"\]]{2,3} "\u00e9\n\"" ("a" | "bc"){2} .? [a-]{1,}`), texts("日本é\n\"abc\n-a"), texts("日é\n\"aaa", "a]é\n\"aaa")},
	{ebnfOf(`root ::= "a" never | "b"  never ::= "c" never`), texts("b"), texts("a", "ac")},
}

const callTags = `"tags":[{"begin":"<f=a>","content":{"type":"json_schema","json_schema":{"type":"integer"}},"end":"</f>"},
	{"type":"tag","begin":"<f=b>","content":{"type":"any_text"},"end":["</f>","!"]}]`

var structuralTags = []language{
	{tagOf(`{"type":"triggered_tags","triggers":["<f="],"excludes":["no"],` + callTags + `}`),
		texts("", "a<|channel|><f", "x<f=a>1</f>y<<f=b>z!w"), texts("<f=c>", "<f=a>x</f>", "<f=a>1", "<f=b>x", "no")},
	{tagOf(`{"type":"triggered_tags","triggers":["<f="],"stop_after_first":true,` + callTags + `}`), texts("x", "x<f=a>1</f>"), texts("<f=a>1</f>x", "<f=b>!!")},
	{tagOf(`{"type":"triggered_tags","triggers":["<f=a","<f=b"],"at_least_one":true,` + callTags + `}`), texts("<f=a>1</f>x<f=b>!"), texts("", "x<f=a>1</f>")},
	{tagOf(`{"type":"tags_with_separator","separator":",",` + callTags + `}`), texts("", "<f=a>1</f>,<f=b>!"), texts("<f=a>1</f><f=b>!", ",")},
	{tagOf(`{"type":"tags_with_separator","separator":",","at_least_one":true,"stop_after_first":true,` + callTags + `}`), texts("<f=b>!"), texts("", "<f=b>!,<f=b>!")},
	{tagOf(`{"type":"dispatch","rules":[["n=",{"type":"regex","pattern":"\\d"}]],"loop":false}`), texts("a", "an=1"), texts("n=a", "n=1a")},
	{tagOf(`{"type":"sequence","elements":[{"type":"token","token":257},{"type":"any_text","max_chars":2,"max_tokens":null},
		{"type":"repeat","min":1,"max":2,"content":{"type":"or","elements":[{"type":"const_string","value":"1"},{"type":"grammar","grammar":"root ::= \"2\""}]}},
		{"type":"optional","content":{"type":"plus","content":{"type":"token","token":"<|channel|>"}}}]}`),
		texts("<|channel|>1", "<|channel|>ab12<|channel|><|channel|>"), texts("1", "<|channel|>abc1", "<|channel|>ab121")},
}

func checkAll(t *testing.T, languages []language) {
	t.Helper()
	for _, l := range languages {
		l.check(t)
	}
}

func TestPartsCompose(t *testing.T)   { checkAll(t, composed) }
func TestRegex(t *testing.T)          { checkAll(t, patterns) }
func TestEBNF(t *testing.T)           { checkAll(t, grammars) }
func TestStructuralTags(t *testing.T) { checkAll(t, structuralTags) }

func TestAnEndTokenThatIsNamedMayComeThere(t *testing.T) {
	r := newReader(compile(t, Literal("a<|call|>")))
	if r.allows(nil, callToken) || !r.allows(spell("a"), callToken) || r.allows(spell("a"), endToken) || r.allows(spell("a"), '<') {
		t.Error("only the named token may follow")
	}
	r = newReader(compile(t, tagOf(`{"type":"sequence","elements":[{"type":"any_text"},{"type":"const_string","value":"a<|call|>"}]}`)))
	if r.allows(spell("b"), callToken) || !r.allows(spell("ba"), callToken) {
		t.Error("free text may not have it")
	}
}

func TestFaultsAreNamedWithTheirPlace(t *testing.T) {
	for _, c := range []struct {
		expr        *Expr
		field, says string
	}{
		{regexOf(`(a)\1`), "regex", `back-reference \1`},
		{regexOf(`(?<=a)b`), "regex", "look-around (?<="},
		{regexOf(`^(?=a).|b`), "regex", "look-around (?="},
		{regexOf(`(?!a)?.`), "regex", "look-around (?!"},
		{regexOf(`(?!a`), "regex", "look-around (?!"},
		{regexOf(`\bx`), "regex", `\b`},
		{regexOf(`a{2000}`), "regex", "up to 1000"},
		{regexOf(`[a`), "regex", "missing closing ]"},
		{regexOf(`a^b`), "whole", "admits no output"},
		{ebnfOf(`start ::= "a"`), "ebnf", "no rule named root"},
		{ebnfOf("root ::= \"a\"\n  | other"), "ebnf", "line 2, column 5: the rule other is never defined"},
		{ebnfOf(`root ::= "a" root ::= "b"`), "ebnf", "defined twice"},
		{ebnfOf(`root ::= ("a"`), "ebnf", "never closed"},
		{ebnfOf(`root ::= "\q"`), "ebnf", "not an escape"},
		{ebnfOf(`root ::= [z-a]`), "ebnf", "backwards"},
		{ebnfOf(`root ::= "a"{3,2}`), "ebnf", "n up to m"},
		{ebnfOf(`root ::= "a" (= "b")`), "ebnf", "look-ahead"},
		{ebnfOf(`start: "a"`), "ebnf", "::="},
		{ebnfOf("root ::= " + strings.Repeat("(", 200)), "ebnf", "nested"},
		{ebnfOf(`root ::= "a" root`), "whole", "admits no output"},
		{tagOf(`{"type":"any_tokens"}`), "format.type", "triggered_tags"},
		{tagOf(`{"type":"any_text","max_tokens":3}`), "format.max_tokens", "cannot be enforced"},
		{tagOf(`{"type":"tag","begin":"a","end":"b"}`), "format", "lacks content"},
		{tagOf(`{"type":"json_schema","json_schema":{},"style":"qwen_xml"}`), "format.style", `"json"`},
		{tagOf(`{"type":"or","elements":[{"type":"json_schema","json_schema":{"uniqueItems":true}}]}`), "format.elements[0].json_schema.uniqueItems", "cannot"},
		{tagOf(`{"type":"regex","pattern":"("}`), "format.pattern", "missing closing )"},
		{tagOf(`{"type":"triggered_tags","triggers":["<g"],` + callTags + `}`), "format.tags[0]", "none of the triggers"},
		{tagOf(`{"type":"token","token":9999}`), "whole", "names token 9999"},
	} {
		expectRefusal(t, c.expr, c.field, c.says)
	}
}

// fuzzSource wants no panic and no dead end, and gives each finished output to check.
func fuzzSource(f *testing.F, seeds []language, describe func(string) *Expr, check func(t *testing.T, source, output string)) {
	for _, l := range seeds {
		f.Add(l.expr.text)
	}
	f.Fuzz(func(t *testing.T, source string) {
		g, err := small().build("whole", describe(source))
		if err != nil {
			return
		}
		if ids, done := newReader(g).wander(t, rand.New(rand.NewPCG(uint64(len(source)), 0)), 100); done {
			check(t, source, textOf(ids))
			expectSplitsAgree(t, g, ids)
		}
	})
}

func FuzzRegex(f *testing.F) {
	sameMeaning := regexp.MustCompile(`^[a-z0-9|*+?(){},^$-]*$`)
	fuzzSource(f, append(patterns, language{expr: regexOf(`(a|b*c){2,3}$`)}), regexOf, func(t *testing.T, source, output string) {
		if theirs, err := regexp.Compile(`^(?:` + source + `)$`); err == nil && sameMeaning.MatchString(source) && !theirs.MatchString(output) {
			t.Errorf("%q does not match", output)
		}
	})
}

func FuzzEBNF(f *testing.F) { fuzzSource(f, grammars, ebnfOf, func(*testing.T, string, string) {}) }

func FuzzStructuralTag(f *testing.F) {
	fuzzSource(f, structuralTags, tagOf, func(*testing.T, string, string) {})
}

func FuzzSchema(f *testing.F) {
	var seeds []language
	for _, c := range schemaCases {
		seeds = append(seeds, language{expr: jsonOf(c[0])})
	}
	fuzzSource(f, seeds, jsonOf, func(t *testing.T, _, output string) {
		if err := mustValidator(t, "true").check(output); err != nil {
			t.Errorf("%q is not JSON: %v", output, err)
		}
	})
}
