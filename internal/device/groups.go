package device

import "slices"

// NoBlock stands in a block table where a window has passed, or has yet to come.
const NoBlock = -1

// Window is which earlier positions a layer attends to. The zero Window sees them all.
type Window struct {
	// Size is the most positions that a token sees, its own included.
	Size int
	// Chunked windows begin at multiples of Size. Others slide with the token.
	Chunked bool
}

// First is the earliest position that the token at a position sees. It never falls as positions rise.
func (w Window) First(position int) int {
	switch {
	case w.Size == 0:
		return 0
	case w.Chunked:
		return position - position%w.Size
	}
	return max(0, position+1-w.Size)
}

// Window is that of one of the cache's layers.
func (l CacheLayout) Window(layer int) Window {
	if len(l.Windows) == 0 {
		return Window{}
	}
	return l.Windows[l.FirstLayer+layer]
}

// Groups is how layers share blocks. The layers of a group have one window and one block
// table. Groups are about equally large, so that all take their blocks from one pool.
type Groups struct {
	// Windows has one for each group, the widest first. It is the same for every shard of a model.
	Windows []Window
	Seats   []Seat // by layer of the cache
	Depth   int    // the seats that a block has
}

// Seat is where a layer's KV lies: in the blocks of a group, at an index below Groups.Depth.
type Seat struct{ Group, Index int }

// aboutGroups bounds the number of groups, and so the length of tables, if a window has very few layers.
const aboutGroups = 8

// Groups deals the layers of each window out to its groups in turn, so that every
// pipeline stage has about equally many of each group.
func (l CacheLayout) Groups() Groups {
	windows := l.Windows
	if len(windows) == 0 {
		windows = make([]Window, l.FirstLayer+l.Layers)
	}
	layers, size := map[Window]int{}, len(windows)
	var kinds []Window
	for _, w := range windows {
		if layers[w]++; layers[w] == 1 {
			kinds = append(kinds, w)
		}
	}
	for _, count := range layers {
		size = min(size, max(count, (len(windows)+aboutGroups-1)/aboutGroups))
	}
	slices.SortStableFunc(kinds, func(a, b Window) int { return b.width() - a.width() })

	var g Groups
	groups := func(w Window) int { return (layers[w] + size - 1) / size }
	for _, w := range kinds {
		g.Windows = append(g.Windows, slices.Repeat([]Window{w}, groups(w))...)
	}
	dealt, seated := map[Window]int{}, make([]int, len(g.Windows))
	for layer, w := range windows[:l.FirstLayer+l.Layers] {
		group := slices.Index(g.Windows, w) + dealt[w]%groups(w)
		if dealt[w]++; layer >= l.FirstLayer {
			g.Seats = append(g.Seats, Seat{group, seated[group]})
			seated[group]++
			g.Depth = max(g.Depth, seated[group])
		}
	}
	return g
}

func (w Window) width() int {
	if w.Size == 0 {
		return 1 << 31
	}
	return w.Size
}
