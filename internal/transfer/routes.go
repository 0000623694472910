package transfer

// Route is a part of a receiving rank's shard, and the rank that sends it.
type Route struct {
	Sender int // an index into the senders
	Shard  Shard
}

// Routes says where a rank gets its shard from: each head of each layer once. Where
// several senders have a head, replica picks one, so that equal receivers spread out.
func Routes(own Shard, senders []Member, replica int) ([]Route, error) {
	var routes []Route
	for layer := own.Layers.From; layer < own.Layers.To; {
		layers := Range{layer, nextStage(senders, layer, own.Layers.To)}
		for head := own.Heads.From; head < own.Heads.To; {
			holders := holdersOf(senders, layer, head)
			if len(holders) == 0 {
				return nil, Errorf(Mismatch, "no rank of the context worker has head %d of layer %d", head, layer)
			}
			sender := holders[replica%len(holders)]
			heads := Range{head, own.Heads.To}.intersect(senders[sender].Shard.Heads)
			routes = append(routes, Route{sender, Shard{layers, heads}})
			head = heads.To
		}
		layer = layers.To
	}
	return routes, nil
}

// nextStage is the first layer after this one at which some sender's shard ends, or else limit.
func nextStage(senders []Member, layer, limit int) int {
	for _, sender := range senders {
		if end := sender.Shard.Layers.To; end > layer {
			limit = min(limit, end)
		}
	}
	return limit
}

func holdersOf(senders []Member, layer, head int) (holders []int) {
	for i, sender := range senders {
		if sender.Shard.covers(Shard{Range{layer, layer + 1}, Range{head, head + 1}}) {
			holders = append(holders, i)
		}
	}
	return holders
}

func (s Shard) covers(other Shard) bool {
	return s.Layers.covers(other.Layers) && s.Heads.covers(other.Heads)
}
