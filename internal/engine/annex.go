package engine

import (
	"slices"

	"baton/internal/device"
	"baton/internal/engine/speculate"
	"baton/internal/transfer"
)

// shadow is nil unless the drafter has KV that it cannot make again from tokens alone.
func (e *Engine) shadow() *speculate.Shadow {
	if drafter, ok := e.options.Speculation.Drafter.(interface{ Shadow() *speculate.Shadow }); ok {
		return drafter.Shadow()
	}
	return nil
}

// annexAt offers the drafter's KV of a hold at a home.
func (e *Engine) annexAt(home int) func(blocks []int32, wanted transfer.Range) transfer.Annex {
	s := e.shadow()
	if s == nil {
		return nil
	}
	return func(blocks []int32, wanted transfer.Range) transfer.Annex {
		table := s.Table(nil, home, blocks, wanted.To)
		if !s.Has(table, wanted.From) {
			return transfer.Annex{}
		}
		return transfer.Annex{Name: s.Name, TokenBytes: s.TokenBytes(), Move: func(wire []byte, r transfer.Range) { s.Read(wire, table, r.From, r.To) }}
	}
}

// shadowing is the receiving end of a drafter's KV.
type shadowing struct {
	shadow  *speculate.Shadow
	table   []int32
	lacking transfer.Range
}

// awaitAnnex asks for the drafter's KV, unless a window leaves no blocks for some of it. The caller holds e.mu.
func (f *fetch) awaitAnnex() transfer.Annex {
	s, in := f.shadow(), &f.shadowing
	if s == nil {
		return transfer.Annex{}
	}
	*in = shadowing{s, s.Table(nil, f.lead.Home, f.lead.Table.Blocks, len(f.lead.Tokens)), transfer.Range{From: f.lead.Computed, To: len(f.lead.Tokens)}}
	if slices.Contains(in.table, device.NoBlock) {
		return transfer.Annex{}
	}
	return transfer.Annex{Name: s.Name, TokenBytes: s.TokenBytes(), Move: func(wire []byte, r transfer.Range) {
		s.Write(wire, in.table, r.From, r.To)
		in.lacking.From = r.To
	}}
}

// settle follows a hand-over that succeeded. The drafter goes on without the positions that did not come.
func (in *shadowing) settle() {
	if in.lacking.Len() > 0 {
		in.shadow.Blank(in.table, in.lacking.From)
	}
}
