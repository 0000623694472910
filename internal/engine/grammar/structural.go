package grammar

import (
	"maps"
	"slices"
	"strings"

	"baton/internal/engine/grammar/document"
	"baton/internal/engine/grammar/ebnf"
	"baton/internal/engine/grammar/match"
	"baton/internal/engine/grammar/rules"
	"baton/internal/engine/grammar/schema"
)

// formatMembers lists the types of XGrammar's structural tags, each with its members. Those after "" are optional.
var formatMembers = map[string][]string{
	"const_string": {"value"}, "token": {"token"}, "regex": {"pattern"}, "grammar": {"grammar"},
	"json_schema": {"json_schema", "", "style", "any_order", "excludes"}, "any_text": {"", "excludes", "max_chars"},
	"sequence": {"elements"}, "or": {"elements"},
	"optional": {"content"}, "star": {"content"}, "plus": {"content"}, "repeat": {"content", "min", "max"},
	"tag":                 {"begin", "content", "end"},
	"triggered_tags":      {"triggers", "tags", "", "at_least_one", "stop_after_first", "excludes"},
	"tags_with_separator": {"tags", "separator", "", "at_least_one", "stop_after_first"},
	"dispatch":            {"rules", "", "loop", "excludes"},
}

// format reads a structural tag. Its free text stops short of ends, which close the tag around it.
func (b *builder) format(f *document.Value, ends [][]rune) *rules.Node {
	kind := f.Get("type")
	if !kind.IsString() {
		b.fail(f.Want("an object with a type"))
		return rules.Choice()
	}
	if !b.checkMembers(f, kind.Text) {
		return rules.Choice()
	}
	switch kind.Text {
	case "const_string":
		return b.literal(b.text(f.Get("value")))
	case "token":
		return characters(b.marker(f))
	case "regex", "grammar", "json_schema":
		return b.embedded(f, kind.Text)
	case "any_text":
		text := b.anyText(nil, slices.Concat(ends, b.wordList(f.Get("excludes"))))
		if most := given(f.Get("max_chars")); most != nil {
			text.Most = b.count(most)
		}
		return text
	case "sequence":
		return rules.Sequence(b.elements(f, ends)...)
	case "or":
		return rules.Choice(b.elements(f, ends)...)
	case "tag":
		return b.tag(f).whole()
	case "triggered_tags":
		return b.triggeredTags(f, ends)
	case "tags_with_separator":
		return b.separatedTags(f)
	case "dispatch":
		return b.dispatch(f, ends)
	}
	return b.repetition(f, kind.Text, ends)
}

// given is nil for null, which clients send for what they leave out.
func given(v *document.Value) *document.Value {
	if v == nil || v.Kind == 'n' {
		return nil
	}
	return v
}

func (b *builder) checkMembers(f *document.Value, kind string) bool {
	members, known := formatMembers[kind]
	if !known {
		b.fail(f.Get("type").Want("one of " + strings.Join(slices.Sorted(maps.Keys(formatMembers)), ", ")))
	}
	for _, name := range members {
		if name == "" {
			break
		}
		if given(f.Get(name)) == nil {
			b.fail(f.Errorf("lacks %s, which a format of type %s needs", name, kind))
		}
	}
	for _, member := range f.Items {
		if given(member) != nil && member.Name != "type" && !slices.Contains(members, member.Name) {
			b.fail(member.Errorf("cannot be enforced in a format of type %s: leave it out", kind))
		}
	}
	if !b.budget.Spend(32) {
		b.fail(match.ErrTooComplex)
	}
	return b.err == nil
}

// embedded reads a format that is in another language.
func (b *builder) embedded(f *document.Value, kind string) (node *rules.Node) {
	source := f.Get(formatMembers[kind][0])
	var err error
	switch style, excludes := given(f.Get("style")), f.Get("excludes"); {
	case kind == "regex":
		node, err = b.regex(b.text(source))
	case kind == "grammar":
		node, err = ebnf.Compile(b.budget, b.text(source))
	case style != nil && style.Text != "json":
		err = style.Want(`"json"`)
	case b.flag(f.Get("any_order"), false):
		err = f.Get("any_order").Want("false: properties come in the schema's order")
	case len(b.list(excludes)) > 0:
		err = excludes.Errorf("cannot be enforced inside JSON: give the strings a pattern")
	default:
		node, err = schema.Compile(b.budget, source)
	}
	b.fail(blame(source.Path(), err))
	return node
}

func (b *builder) elements(f *document.Value, ends [][]rune) (parts []*rules.Node) {
	for _, element := range b.list(f.Get("elements")) {
		parts = append(parts, b.format(element, ends))
	}
	return parts
}

func (b *builder) repetition(f *document.Value, kind string, ends [][]rune) *rules.Node {
	least, most := int32(0), int32(rules.Unbounded)
	switch kind {
	case "optional":
		most = 1
	case "plus":
		least = 1
	case "repeat":
		if least = b.count(f.Get("min")); f.Get("max").Text != "-1" {
			most = b.count(f.Get("max"))
		}
		if most < least {
			b.fail(f.Get("max").Want("-1, or no less than min"))
		}
	}
	return rules.Repeat(b.format(f.Get("content"), ends), least, most)
}

// marker reads a string, or a format of type token.
func (b *builder) marker(v *document.Value) []rune {
	if !v.IsObject() {
		return b.word(b.text(v))
	}
	if !b.checkMembers(v, "token") {
		return nil
	}
	if v = v.Get("token"); v.IsString() {
		return b.word(v.Text)
	}
	return []rune{rules.FirstToken + min(b.count(v), match.LastToken-rules.FirstToken)}
}

func (b *builder) text(v *document.Value) string {
	if !v.IsString() {
		b.fail(v.Want("a string"))
	}
	return v.Text
}

func (b *builder) count(v *document.Value) int32 {
	n, err := v.Count()
	b.fail(err)
	return n
}

func (b *builder) flag(v *document.Value, otherwise bool) bool {
	if given(v) == nil {
		return otherwise
	}
	if !v.IsBool() {
		b.fail(v.Want("true or false"))
	}
	return v.IsTrue()
}

func (b *builder) list(v *document.Value) []*document.Value {
	if given(v) == nil {
		return nil
	}
	if !v.IsArray() {
		b.fail(v.Want("a list"))
		return nil
	}
	return v.Items
}

// wordList reads strings, none of which may be empty.
func (b *builder) wordList(v *document.Value) (words [][]rune) {
	for _, item := range b.list(v) {
		words = append(words, b.nonEmpty(item))
	}
	return words
}

func (b *builder) nonEmpty(v *document.Value) []rune {
	if b.text(v) == "" {
		b.fail(v.Want("a string that is not empty"))
	}
	return b.word(v.Text)
}
