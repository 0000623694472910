package model

import (
	"fmt"

	"baton/internal/device"
)

// experts is a mixture of gated MLPs, of which each row uses a few.
//
// The ranks of a stage form groups. A group has some of the experts, and each
// of its ranks some columns of those. Every rank routes every row for itself.
type experts struct {
	router     linear
	choiceBias device.Vector
	up, down   device.Stack
	gate       device.Activation
}

// expertParts finds one expert in a checkpoint.
type expertParts func(expert int) (gate, up, down part)

// separateExperts finds experts that each have modules of their own, under at.
func (l *loader) separateExperts(at, gate, up, down string) expertParts {
	return func(expert int) (part, part, part) {
		at := fmt.Sprintf("%s%d.", at, expert)
		return module(at+gate, l.shape.ExpertMLP), module(at+up, l.shape.ExpertMLP), module(at+down, l.shape.Hidden)
	}
}

// fusedExpert finds an expert among all of a layer's, whose gate and up are one matrix.
func (l *loader) fusedExpert(at string, expert int) (gateUp, down part) {
	s, compressed := l.shape, l.storage.compressed == device.MXFP4
	return fusedExpert(at+"gate_up_proj", s.Routing.Experts, expert, 2*s.ExpertMLP, compressed),
		fusedExpert(at+"down_proj", s.Routing.Experts, expert, s.Hidden, compressed)
}

func (l *loader) experts(router string, biased bool, parts expertParts) *experts {
	s, index := l.shape, l.shard.Index
	own, share := l.shard.experts(s.Routing.Experts, index), func(width int) Span { return l.shard.expertColumns(width, index) }
	// A router is never quantized: a small error there would pick other experts.
	logits, all := module(router, s.Routing.Experts).exact(), []Span{{0, s.Routing.Experts}}
	e := &experts{router: linear{weight: l.matrix(form{in: s.Hidden}, all, logits)}}
	if biased {
		e.router.bias = l.vectorOf(form{bias: true}, all, logits)
	}
	e.up = l.stack(own, func(expert int) linear {
		gate, up, _ := parts(expert)
		return l.linearOf(s.Hidden, biased, spansOf([]part{gate, up}, share), gate, up)
	})
	e.down = l.stack(own, func(expert int) linear {
		_, _, down := parts(expert)
		return l.linearOf(s.ExpertMLP, biased, []Span{share(s.Hidden)}, down)
	})
	return e
}

// addToOwnColumns adds the experts' outputs for input to this rank's columns of the residual x.
func (e *experts) addToOwnColumns(x, input device.Tensor, m *Model) {
	dev, s, shard := m.Device, &m.scratch, &m.Shard
	routing := &m.Config.shape.Routing
	first := shard.experts(routing.Experts, shard.Index).From
	logits, routed, wide := s.routerLogits.RowRange(0, x.Rows), s.routed.RowRange(0, x.Rows*routing.Chosen), s.routedUp.RowRange(0, x.Rows*routing.Chosen)

	e.router.apply(dev, logits, input)
	dev.Dispatch(routed, input, logits, e.choiceBias, s.router)

	// The product starts at this rank's columns of hidden, so that the activation works in place.
	own := shard.expertColumns(e.down.In, shard.Index)
	hidden, up := wide.ColRange(0, e.down.In), wide.ColRange(own.From, own.From+e.up.Out)
	dev.MatMulExperts(up, routed, e.up, s.router, first)
	up = m.expertRows(up, shard.Index)
	dev.Gate(up.ColRange(0, own.Len()), up.ColRange(own.Len(), up.Cols), e.gate)
	if shard.expertGroups() < shard.Tensor {
		m.gatherRouted(hidden)
	}

	own = shard.expertColumns(routed.Cols, shard.Index)
	dev.MatMulExperts(routed.ColRange(own.From, own.To), hidden, e.down, s.router, first)
	if shard.expertGroups() > 1 {
		m.gatherRouted(routed)
	}
	dev.Combine(m.own(x), m.own(routed), s.router)
}

// expertRows is the dispatched rows of the experts that the rank with that index has.
func (m *Model) expertRows(routed device.Tensor, index int) device.Tensor {
	if m.Shard.expertGroups() == 1 {
		return routed
	}
	own := m.Shard.experts(m.Config.shape.Routing.Experts, index)
	return routed.RowRange(m.Device.ExpertRow(m.scratch.router, own.From), m.Device.ExpertRow(m.scratch.router, own.To))
}

// gatherRouted completes dispatched rows, of which each rank has computed its own columns for its own experts.
func (m *Model) gatherRouted(routed device.Tensor) {
	for index := range m.parts {
		span := m.Shard.expertColumns(routed.Cols, index)
		m.parts[index] = m.expertRows(routed, index).ColRange(span.From, span.To)
	}
	m.peers.Gather(m.parts)
}
