package match

import "slices"

// mask is the tokens that may begin a term: those of base, and a stretch of arena.ids.
type mask struct {
	base     []uint64
	from, to int32
	some     bool // it has a token
}

// maskOf computes a term's mask, once.
func (a *arena) maskOf(t term) *mask {
	if a.nodes[t].mask == 0 {
		m := a.newMask(t)
		a.nodes[t].mask, a.masks = int32(len(a.masks)), append(a.masks, m)
	}
	return &a.masks[a.nodes[t].mask]
}

func (a *arena) newMask(t term) mask {
	v, from := a.vocabulary, len(a.ids)
	run, exact := a.plainRun(t)
	known := min(int(run), len(v.plainUpTo)-1)
	if !exact && known < len(v.plainUpTo)-1 {
		a.ids = a.walk(a.ids, v.plain, t, uint8(known))
	}
	a.ids = a.walk(a.ids, v.other, t, 0)
	for _, id := range a.program.named {
		if a.steps(t, markedSpelling(id)) != nothing {
			a.ids = append(a.ids, id)
		}
	}
	m := mask{v.plainUpTo[known], int32(from), int32(len(a.ids)), known > 0 || len(a.ids) > from}
	if len(a.ids)-from > v.Words() { // then bits are quicker than a list
		m.base, m.to = slices.Clone(m.base), m.from
		for _, id := range a.ids[from:] {
			set(m.base, id)
		}
		a.ids, a.maskBytes = a.ids[:from], a.maskBytes+8*len(m.base)
	}
	return m
}

func (a *arena) fill(out []uint64, m *mask) {
	clear(out[copy(out, m.base):])
	for _, id := range a.ids[m.from:m.to] {
		set(out, id)
	}
}

// after is what may follow a token at the start of t.
func (a *arena) after(t term, id int32) term {
	if id < 0 || int(id) >= len(a.vocabulary.tokens) {
		return nothing
	}
	token, to := a.vocabulary.tokens[id], nothing
	if _, named := slices.BinarySearch(a.program.named, id); named || token.Special {
		to = a.steps(t, markedSpelling(id))
	}
	if !token.Special && token.Bytes != "" {
		to = a.union(to, a.steps(t, token.Bytes))
	}
	return to
}
