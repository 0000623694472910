package main

import "fmt"

// A panel is as wide as AVX2's, and takes four vectors. Six rows of it leave
// just the registers for one step's weights and inputs.
const (
	panelVectors = 4
	panelBytes   = panelVectors * vectorBytes // of float32 values
	tileRows     = 6
	wideRows     = 2 // up to so many rows, one panel makes too few chains
)

// format mirrors kernel.Format.
type format int

const (
	f32 format = iota
	f16
	bf16
	int8Values // of the KV cache only
)

func (f format) String() string { return [...]string{"f32", "f16", "bf16", "int8"}[f] }

// tile is the matmul kernel that keeps rows by panels of outputs in registers.
// See kernel.tileKernel for its contract.
type tile struct {
	*function
	sums [][]vector // by row; then all of the row's panels

	x         []register // the end of each row's steps
	index     register   // of the input, in bytes: negative, and counting up
	steps     register
	w         []register // by panel
	stepBytes register

	ahead    []register // what to prefetch
	nextStep register   // how far those move with a step
	prefetch string     // into which cache
}

func newTile(f *function, rows, panels int, prefetch string) *tile {
	t := &tile{
		function: f, x: f.rowsAt("x", "xStride", rows), index: f.register(), steps: f.parameter("steps"),
		stepBytes: f.parameter("stepBytes"), nextStep: f.register(), prefetch: prefetch,
	}
	for range rows {
		t.sums = append(t.sums, f.vectors(panels*panelVectors))
	}
	t.advanceInputs()
	return t
}

func (t *tile) advanceInputs() {
	for _, x := range t.x {
		t.op("ADD", t.steps.times(2), x)
	}
}

// rewind goes back to the first step's inputs.
func (t *tile) rewind() { t.op("NEG", t.steps.times(2), t.index) }

func eachTileShape(write func(rows, panels int)) {
	for rows := 1; rows <= tileRows; rows++ {
		write(rows, 1)
	}
	for rows := 1; rows <= wideRows; rows++ {
		write(rows, 2)
	}
}

func (o *output) tile(rows, panels int) {
	const signature = "func(dst *float32, dstStride int, x *float32, xStride int, w *byte, stepBytes, panelBytes, steps, groups, format int, " +
		"accumulate bool, next uintptr, nextStep, nextPanelBytes int)"
	o.function(fmt.Sprintf("tile%dx%dNEON", rows, panels), signature, func(f *function) {
		newTile(f, rows, panels, "PLDL1KEEP").generate(panels)
	})
}

func (t *tile) generate(panels int) {
	dst, dstStride, groups := t.parameter("dst"), t.parameter("dstStride"), t.parameter("groups")
	w, next := t.panelsAt("w", "panelBytes", panels), t.panelsAt("next", "nextPanelBytes", panels)
	t.w, t.ahead = w.cursors, next.cursors
	t.op("MOVD", t.argument("nextStep"), t.nextStep)
	t.op("ADD", 1, t.nextStep) // a round of the loop is one step, which is half of what nextStep counts
	t.op("LSR", 1, t.nextStep)

	t.label("group")
	t.startSums(t.sums, dst, dstStride, "accumulate")
	w.startGroup()
	next.startGroup()
	t.rewind()
	t.op("MOVD", t.argument("format"), scratch)
	t.op("CMP", int(f16), scratch)
	t.op("BEQ", f16)
	t.op("BLT", f32)
	t.loop(bf16)
	t.op("B", "store")
	t.loop(f16)
	t.op("B", "store")
	t.loop(f32)

	t.label("store")
	t.storeSums(t.sums, dst, dstStride)
	t.op("ADD", panels*panelBytes, dst)
	t.op("SUB", 1, groups)
	t.op("CBNZ", groups, "group")
}

// loop gives each input a load of its own, for which every core has slots to spare.
func (t *tile) loop(f format) {
	t.label(f.String())
	t.scope(func() {
		inputs, weights := t.vectors(min(len(t.x), wideRows)), t.vectors(panelVectors)
		for panel, w := range t.w {
			t.widen(f, w, weights)
			t.op("ADD", t.stepBytes, w)
			for row, x := range t.x {
				input := inputs[row%len(inputs)]
				if panel == 0 {
					t.op("FMOVS", x.plus(t.index), input.float())
				}
				for i, weight := range weights {
					t.multiplyAddLane(t.sums[row][panel*panelVectors+i], weight, input, 0)
				}
			}
		}
	})
	for _, ahead := range t.ahead {
		t.op("PRFM", ahead.at(0), t.prefetch)
		t.op("ADD", t.nextStep, ahead)
	}
	t.op("ADDS", 4, t.index)
	t.op("BNE", f)
}

// widen loads one step of a panel into four vectors, in the order of the columns.
func (f *function) widen(format format, w register, v []vector) {
	switch format {
	case bf16:
		// Transposing against zeros runs on every vector pipe, where shifts have half of them.
		f.op("FLDPQ", w.at(0), pair(v[2], v[3]))
		for i, opcode := range []string{"VTRN1", "VTRN1", "VTRN2", "VTRN2"} {
			f.op(opcode, v[2+i%2].as("H8"), f.bits(0).as("H8"), v[i].as("H8"))
		}
	case f16:
		f.op("FLDPQ", w.at(0), pair(v[1], v[3]))
		for i := 0; i < panelVectors; i += 2 {
			f.widenF16(v[i+1], v[i], v[i+1])
		}
	case int8Values:
		f.op("FMOVQ", w.at(0), v[3].float())
		f.op("VSXTL", v[3].as("B8"), v[1].as("H8"))
		f.op("VSXTL2", v[3].bytes(), v[3].as("H8"))
		f.widenInt16(v[:2])
		f.widenInt16(v[2:])
	default:
		f.op("FLDPQ", w.at(0), pair(v[0], v[1]))
		f.op("FLDPQ", w.at(2*vectorBytes), pair(v[2], v[3]))
	}
}

// widenF16 converts eight values. high may be src.
func (f *function) widenF16(src, low, high vector) {
	f.word(0x0e217800|uint32(src)<<5|uint32(low), "fcvtl v%d.4s, v%d.4h", low, src)
	f.word(0x4e217800|uint32(src)<<5|uint32(high), "fcvtl2 v%d.4s, v%d.8h", high, src)
}

// widenInt16 converts the eight values in the second of two vectors to floats in both.
func (f *function) widenInt16(v []vector) {
	f.op("VSXTL", v[1].as("H4"), v[0])
	f.op("VSXTL2", v[1].as("H8"), v[1])
	f.op("VSCVTF", v[0], v[0])
	f.op("VSCVTF", v[1], v[1])
}

// rowsAt makes a pointer to each of so many rows.
func (f *function) rowsAt(first, stride string, rows int) []register {
	pointers := []register{f.parameter(first)}
	if rows > 1 {
		f.op("MOVD", f.argument(stride), scratch)
	}
	for i := 1; i < rows; i++ {
		pointers = append(pointers, f.register())
		f.op("ADD", scratch, pointers[i-1], pointers[i])
	}
	return pointers
}

// panelWalk hands out the panels of a matrix, a group at a time.
type panelWalk struct {
	*function
	following, stride register
	cursors           []register
}

func (f *function) panelsAt(first, stride string, panels int) panelWalk {
	p := panelWalk{function: f, following: f.parameter(first), stride: f.parameter(stride)}
	for range panels {
		p.cursors = append(p.cursors, f.register())
	}
	return p
}

func (p panelWalk) startGroup() {
	for _, cursor := range p.cursors {
		p.op("MOVD", p.following, cursor)
		p.op("ADD", p.stride, p.following)
	}
}

// startSums clears the sums, or loads them if the named parameter is true.
func (f *function) startSums(sums [][]vector, dst, stride register, accumulate string) {
	for _, row := range sums {
		for _, sum := range row {
			f.zero(sum)
		}
	}
	f.op("MOVBU", f.argument(accumulate), scratch)
	f.op("CBZ", scratch, "started")
	f.eachPair(sums, dst, stride, func(sums, at string) { f.op("FLDPQ", at, sums) })
	f.label("started")
}

func (f *function) storeSums(sums [][]vector, dst, stride register) {
	f.eachPair(sums, dst, stride, func(sums, at string) { f.op("FSTPQ", sums, at) })
}

// eachPair visits the sums two at a time, with their place in dst.
func (f *function) eachPair(sums [][]vector, dst, stride register, visit func(sums, at string)) {
	for i, row := range sums {
		if i > 0 {
			f.op("ADD", stride, dst, scratch)
			dst = scratch
		}
		for j := 0; j < len(row); j += 2 {
			visit(pair(row[j], row[j+1]), dst.at(j*vectorBytes))
		}
	}
}
