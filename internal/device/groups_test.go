package device

import (
	"slices"
	"testing"
)

// everyNth has full attention in every n-th layer, and a window in the others.
func everyNth(layers, n int) []Window {
	windows := slices.Repeat([]Window{{Size: 512}}, layers)
	for layer := n - 1; layer < layers; layer += n {
		windows[layer] = Window{}
	}
	return windows
}

func TestGroupsSeatEveryLayerOnceAndWasteLittle(t *testing.T) {
	for name, c := range map[string]struct {
		windows       []Window
		groups, depth int
	}{
		"no windows":     {everyNth(30, 1), 1, 30},
		"only windows":   {everyNth(32, 99), 1, 32},
		"gpt-oss":        {everyNth(24, 2), 2, 12},
		"Llama 4":        {everyNth(48, 4), 4, 12},
		"Gemma 3 1B":     {everyNth(26, 6), 7, 4},
		"Gemma 3 27B":    {everyNth(62, 6), 7, 10},
		"one full layer": {everyNth(64, 64), 9, 8},
	} {
		whole := CacheLayout{Layers: len(c.windows), Windows: c.windows}.Groups()
		if len(whole.Windows) != c.groups || whole.Depth != c.depth {
			t.Errorf("%s: %d groups of %d, want %d of %d", name, len(whole.Windows), whole.Depth, c.groups, c.depth)
		}
		if slices.Contains(c.windows, Window{}) && whole.Windows[0] != (Window{}) {
			t.Errorf("%s: the first group has a window", name)
		}
		half := len(c.windows) / 2
		stage := CacheLayout{Layers: half, FirstLayer: half, Windows: c.windows}.Groups()
		for layer, seat := range stage.Seats {
			if seat.Group != whole.Seats[half+layer].Group || stage.Windows[seat.Group] != c.windows[half+layer] ||
				slices.Index(stage.Seats, seat) != layer || seat.Index >= stage.Depth {
				t.Errorf("%s: layer %d of the second stage has seat %v", name, layer, seat)
			}
		}
		if stage.Depth > (c.depth+1)/2 {
			t.Errorf("%s: a block of half the layers has %d seats", name, stage.Depth)
		}
	}
}
