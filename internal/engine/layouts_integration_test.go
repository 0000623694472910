//go:build integration

package engine

import (
	"fmt"
	"testing"

	"baton/internal/testmodel"
)

// With 1, 2 and 8 KV heads, every layout hands over to every layout.
func TestIntegrationD5_EveryPairOfLayouts(t *testing.T) {
	var offsets []int
	layouts := layoutsUpTo(32)
	for offset := range layouts {
		offsets = append(offsets, offset)
	}
	for _, kvHeads := range []int{1, 2, 8} {
		t.Run(fmt.Sprint(kvHeads, " KV heads"), func(t *testing.T) { testRelayout(t, setup{dir: testmodel.EightHeads(t, kvHeads)}, layouts, offsets...) })
	}
}
