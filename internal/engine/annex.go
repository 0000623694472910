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
	asked   bool
}

// awaitAnnex asks for the drafter's KV, unless a window leaves no blocks for some of it. The caller holds e.mu.
func (f *fetch) awaitAnnex() transfer.Annex {
	s, in := f.shadow(), &f.shadowing
	if s == nil {
		return transfer.Annex{}
	}
	in.shadow, in.table = s, s.Table(nil, f.lead.Home, f.lead.Table.Blocks, len(f.lead.Tokens))
	in.lacking = transfer.Range{From: f.lead.Computed, To: len(f.lead.Tokens)}
	if in.asked = !slices.Contains(in.table, device.NoBlock); !in.asked {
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

// warnOfNoAnnex tells the operator, once, why drafts are worse than they could be.
func (f *fetch) warnOfNoAnnex(sender string) {
	if in := &f.shadowing; in.asked && in.lacking.Len() > 0 && !f.drafting.warned.Swap(true) {
		f.options.Log.Warn("a prompt came without the drafter's KV, so its drafts see only the output: give the context workers this worker's speculative_config",
			"context_worker", sender)
	}
}
