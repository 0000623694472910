package ranks

import (
	"baton/internal/device"
	"baton/internal/model"
)

// peers implements model.Peers over a World's links.
type peers struct {
	world        *World
	dev          device.Device
	spin         bool
	stage, index int
	buffers      [][]byte // by index, each rank's part as bytes
	broken       bool
}

// Peers carries the activations of a model on dev. With spin, a wait keeps its core for a while.
func (w *World) Peers(dev device.Device, spin bool) model.Peers {
	p := &peers{world: w, dev: dev, spin: spin, buffers: make([][]byte, w.layout.Tensor)}
	p.stage, p.index = w.layout.Locate(w.rank)
	return p
}

func (p *peers) Gather(parts []device.Tensor) { p.exchange(parts, len(parts)) }

func (p *peers) Collect(parts []device.Tensor) { p.exchange(parts, 1) }

// exchange gives every part to the ranks whose indexes are below receivers.
func (p *peers) exchange(parts []device.Tensor, receivers int) {
	longest := 0
	for index, part := range parts {
		longest = max(longest, len(p.buffer(index, part)))
	}
	p.dev.Export(p.buffers[p.index], parts[p.index])
	for at := 0; at == 0 || at < longest; at += pieceBytes {
		for index := range receivers {
			p.move(link.send, p.stage, index, p.buffers[p.index], at)
		}
		for index := 0; index < len(parts) && p.index < receivers; index++ {
			p.move(link.receive, p.stage, index, p.buffers[index], at)
		}
	}
	for index, part := range parts {
		if index != p.index && p.index < receivers {
			p.dev.Import(part, p.buffers[index])
		}
	}
}

func (p *peers) Send(x device.Tensor) {
	bytes := p.buffer(p.index, x)
	p.dev.Export(bytes, x)
	for at := 0; at == 0 || at < len(bytes); at += pieceBytes {
		p.move(link.send, p.stage+1, p.index, bytes, at)
	}
}

func (p *peers) Receive(x device.Tensor) {
	bytes := p.buffer(p.index, x)
	for at := 0; at == 0 || at < len(bytes); at += pieceBytes {
		p.move(link.receive, p.stage-1, p.index, bytes, at)
	}
	p.dev.Import(x, bytes)
}

func (p *peers) buffer(index int, t device.Tensor) []byte {
	p.buffers[index] = resize(p.buffers[index], 4*t.Rows*t.Cols)
	return p.buffers[index]
}

// move sends or receives the piece of bytes that starts at an offset. Empty bytes have one piece.
func (p *peers) move(transfer func(link, []byte, bool) error, stage, index int, bytes []byte, at int) {
	rank := p.world.layout.RankAt(stage, index)
	if p.broken || rank == p.world.rank || at > 0 && at >= len(bytes) {
		return
	}
	if err := transfer(p.world.links[rank], bytes[at:min(at+pieceBytes, len(bytes))], p.spin); err != nil {
		p.broken = true
		_ = p.world.lose(rank, err) // the World's context has it
	}
}
