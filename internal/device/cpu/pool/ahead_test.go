package pool

import (
	"bytes"
	"testing"
)

func TestAHelperReadsItsOwnRegionOnceAndYieldsToTasks(t *testing.T) {
	const stream = 2 * burstBytes
	// The last region has two streams and a half, and its lines open with 1.
	memory := append(bytes.Repeat([]byte{100}, 4*stream), bytes.Repeat([]byte{1}, 5*burstBytes)...)
	p := &Pool{threads: make([]thread, 3)}
	p.ReadAhead(&Ahead{Bytes: memory, RegionBytes: 4 * stream, StreamBytes: stream})
	p.threads[1].run.Store(1 << 32)
	if p.readAhead(1); p.threads[1].sum != 0 {
		t.Error("a helper with a task read ahead")
	}
	p.threads[1].run.Store(0)
	for _, id := range []int{1, 1, 2} {
		p.readAhead(id)
	}
	if lines, beyond := p.threads[1].sum, p.threads[2].sum; lines != 5*burstBytes/lineBytes || beyond != 0 {
		t.Errorf("the helpers read %d and %d lines", lines, beyond)
	}
}
