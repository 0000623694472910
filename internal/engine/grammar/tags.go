package grammar

import (
	"slices"

	"baton/internal/engine/grammar/document"
	"baton/internal/engine/grammar/match"
	"baton/internal/engine/grammar/rules"
)

// anyText is the free text of a structural tag. It may have special tokens, but none that would end the output there.
func (b *builder) anyText(stops, excluded [][]rune) *rules.Node {
	return b.freeText(match.LastToken, stops, slices.Concat(excluded, b.endTokens))
}

// tag is a marker, and the content and end that must follow it.
type tag struct {
	begin []rune
	rest  *rules.Node
}

func (t tag) whole() *rules.Node { return rules.Sequence(characters(t.begin), t.rest) }

func (b *builder) tag(f *document.Value) tag {
	if !f.IsObject() {
		b.fail(f.Want("a tag"))
	}
	if !b.checkMembers(f, "tag") {
		return tag{}
	}
	markers := []*document.Value{f.Get("end")}
	if markers[0].IsArray() {
		markers = markers[0].Items
	}
	var ends [][]rune
	end := rules.Choice()
	for _, marker := range markers {
		word := b.marker(marker)
		if end.Parts = append(end.Parts, characters(word)); len(word) > 0 {
			ends = append(ends, word)
		}
	}
	return tag{b.marker(f.Get("begin")), rules.Sequence(b.format(f.Get("content"), ends), end)}
}

func (b *builder) separatedTags(f *document.Value) *rules.Node {
	one := rules.Choice()
	for _, item := range b.list(f.Get("tags")) {
		one.Parts = append(one.Parts, b.tag(item).whole())
	}
	all, more := one, rules.Sequence(b.literal(b.text(f.Get("separator"))), one)
	if !b.flag(f.Get("stop_after_first"), false) {
		all = rules.Sequence(one, rules.Repeat(more, 0, rules.Unbounded))
	}
	if b.flag(f.Get("at_least_one"), false) {
		return all
	}
	return rules.Repeat(all, 0, 1)
}

// triggeredTags is free text in which each trigger begins a tag. With at_least_one, a tag comes first.
func (b *builder) triggeredTags(f *document.Value, ends [][]rune) *rules.Node {
	var triggers []tag
	for _, word := range b.wordList(f.Get("triggers")) {
		triggers = append(triggers, tag{word, rules.Choice()})
	}
	first := rules.Choice()
	for _, item := range b.list(f.Get("tags")) {
		if !b.budget.Spend(len(triggers)) {
			break
		}
		t := b.tag(item)
		i := slices.IndexFunc(triggers, func(trigger tag) bool {
			return len(t.begin) >= len(trigger.begin) && slices.Equal(t.begin[:len(trigger.begin)], trigger.begin)
		})
		if i < 0 {
			b.fail(item.Errorf("begins with none of the triggers: add one"))
			break
		}
		first.Parts = append(first.Parts, t.whole())
		triggers[i].rest.Parts = append(triggers[i].rest.Parts, tag{t.begin[len(triggers[i].begin):], t.rest}.whole())
	}
	once := b.flag(f.Get("stop_after_first"), false)
	free := b.triggered(triggers, slices.Concat(ends, b.wordList(f.Get("excludes"))), once)
	switch {
	case !b.flag(f.Get("at_least_one"), false):
		return free
	case once:
		return first
	}
	return rules.Sequence(first, free)
}

func (b *builder) dispatch(f *document.Value, ends [][]rune) *rules.Node {
	var triggers []tag
	for _, pair := range b.list(f.Get("rules")) {
		if !pair.IsArray() || len(pair.Items) != 2 {
			b.fail(pair.Want("a list of a string and a format"))
			break
		}
		triggers = append(triggers, tag{b.nonEmpty(pair.Items[0]), b.format(pair.Items[1], nil)})
	}
	return b.triggered(triggers, slices.Concat(ends, b.wordList(f.Get("excludes"))), !b.flag(f.Get("loop"), true))
}

// triggered is free text, in which each trigger is followed by its rest. If once is set, that ends it.
func (b *builder) triggered(triggers []tag, excluded [][]rune, once bool) *rules.Node {
	for _, trigger := range triggers {
		excluded = append(excluded, trigger.begin)
	}
	text, upToRest := b.anyText(nil, excluded), rules.Choice()
	for _, trigger := range triggers {
		if b.budget.Spend(8 * len(excluded)) {
			upToRest.Parts = append(upToRest.Parts, rules.Sequence(b.anyText([][]rune{trigger.begin}, excluded), trigger.rest))
		}
	}
	if once {
		return rules.Choice(text, upToRest)
	}
	return rules.Sequence(rules.Repeat(upToRest, 0, rules.Unbounded), text)
}
