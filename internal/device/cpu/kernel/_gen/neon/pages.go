package main

import "fmt"

const (
	pageEntryShift = 4 // a kernel.Page is 16 bytes
	scaleLines     = 4 // hold the scales of a whole page
)

// cacheKernels writes those that read the KV cache where it lies.
func (o *output) cacheKernels() {
	for _, f := range []format{bf16, int8Values} {
		eachTileShape(func(rows, panels int) { o.pages(rows, panels, f) })
	}
	o.function("widenNEON", "func(dst *float32, src *byte, count int)", func(f *function) {
		dst, src, count, v := f.parameter("dst"), f.parameter("src"), f.parameter("count"), f.vectors(panelVectors)
		f.op("LSR", 4, count)
		f.countDown("panel", count, func() {
			f.widen(int8Values, src, v)
			f.storeSums([][]vector{v}, dst, dst)
			f.op("ADD", vectorBytes, src)
			f.op("ADD", panelBytes, dst)
		})
	})
}

// pages is a tile that walks a list of pages. See kernel.pageKernel for its contract.
func (o *output) pages(rows, panels int, values format) {
	const signature = "func(dst *float32, dstStride int, x *float32, xStride int, cache *byte, pages *[2]int, " +
		"count, lead, stepBytes, panelBytes, steps, groups int, weigh bool)"
	name, stepBytes := "BF16", 2*vectorBytes
	if values == int8Values {
		name, stepBytes = "Int8", vectorBytes
	}
	o.function(fmt.Sprintf("pages%dx%d%sNEON", rows, panels, name), signature, func(f *function) {
		t := newTile(f, rows, panels, "PLDL2KEEP")
		dst, dstStride, entry := f.parameter("dst"), f.parameter("dstStride"), f.parameter("pages")
		w := f.panelsAt("cache", "panelBytes", panels)
		t.w, t.ahead = w.cursors, []register{f.register()}
		f.op("MOVD", panels*stepBytes, t.nextStep)
		f.repeat("page", f.argument("count"), func() {
			f.openPage(entry, w.following, t.ahead[0], values)
			f.repeat("group", f.argument("groups"), func() {
				f.startSums(t.sums, dst, dstStride, "weigh")
				w.startGroup()
				t.rewind()
				t.loop(values)
				f.storeSums(t.sums, dst, dstStride)
				f.op("ADD", panels*panelBytes, dst)
			})
			// Scores move on in dst. Weighing moves on in x, and adds to the same outputs.
			f.op("MOVBU", f.argument("weigh"), scratch)
			f.op("CBZ", scratch, "turn")
			f.op("MOVD", f.argument("dst"), dst)
			t.advanceInputs()
			f.label("turn")
			f.op("ADD", 1<<pageEntryShift, entry)
		})
	})
}

// openPage sets first to the page of an entry, and aims ahead at a later one.
func (f *function) openPage(entry, first, ahead register, values format) {
	f.op("MOVD", f.argument("cache"), first)
	f.op("MOVD", f.argument("lead"), scratch)
	f.op("ADD", scratch.times(pageEntryShift), entry, scratch)
	f.op("LDP", scratch.at(0), fmt.Sprintf("(%s, %s)", ahead, scratch))
	f.op("ADD", first, ahead)
	if values == int8Values {
		f.op("ADD", first, scratch)
		for line := range scaleLines {
			f.op("PRFM", scratch.at(line*lineBytes), "PLDL2KEEP")
		}
	}
	f.op("MOVD", entry.at(0), scratch)
	f.op("ADD", scratch, first)
}
