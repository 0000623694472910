package model

import "baton/internal/device"

// scratch is the activations that the layers take turns to use.
type scratch struct {
	normed, qkv, attended, up device.Tensor
	factors                   []float32 // by row

	keptQKV, dealt              device.Tensor // under attention DP
	compressed, absorbed, mixed device.Tensor // for latent attention

	router                         device.Router
	routerLogits, routed, routedUp device.Tensor
}

func (l *loader) scratch() scratch {
	s, heads := l.shape, l.shard.heads.Len()
	qkv, attended := s.qkvWidth(heads, l.shard.KVHeads.Len()), s.Heads*s.valueSize()
	made := scratch{
		normed:   l.tensor(MaxRows, s.Hidden),
		qkv:      l.tensor(MaxRows, qkv),
		attended: l.tensor(MaxRows, attended),
		up:       l.tensor(MaxRows, max(gatedWidth(s.MLP, l.own(s.MLP)), gatedWidth(s.SharedMLP, l.own(s.SharedMLP)))),
		factors:  make([]float32, MaxRows),
	}
	if l.shard.Homes() > 1 {
		made.keptQKV, made.dealt = l.tensor(MaxRows, qkv), l.tensor(MaxRows, attended)
	}
	if s.Latent.Rank > 0 {
		made.compressed = l.tensor(MaxRows, s.Latent.QueryRank)
		made.absorbed, made.mixed = l.tensor(MaxRows, heads*s.HeadSize), l.tensor(MaxRows, heads*s.Latent.Rank)
	}
	if rows := MaxRows * s.Routing.Chosen; rows > 0 {
		made.router = attempt(l, func() (device.Router, error) { return l.dev.NewRouter(s.Routing, MaxRows) })
		made.routerLogits, made.routed = l.tensor(MaxRows, s.Routing.Experts), l.tensor(rows, s.Hidden)
		made.routedUp = l.tensor(rows, gatedWidth(s.ExpertMLP, l.shard.expertColumns(s.ExpertMLP, l.shard.Index)))
	}
	return made
}

// gatedWidth has room for all of an MLP's hidden values, and for a rank's own gate and up from its first column on.
func gatedWidth(hidden int, own Span) int { return max(hidden, own.To+own.Len()) }
