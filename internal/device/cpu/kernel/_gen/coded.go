package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// coding mirrors kernel.Coding, which describes the layouts.
type coding struct {
	suffix                  string // of its kernels' names
	headerBytes, roundBytes int
	// open reads a block's header, and decode a round. It calls use with each
	// step's weights in the tile's two registers for them.
	open   func(t *codedTile, panel int)
	decode func(t *codedTile, panel int, use func(step int))
	// constants are those of decode, the most used first.
	constants []words
}

var codings = []coding{
	{"BF12", 48, 48, openBF12, decodeBF12, []words{highHalves, lowNibbles, indexShifts}},
	{"FP8", 64, 32, openFP8, decodeFP8, []words{e4m3InFloat16}},
	{"MXFP4", 16, 16, openMXFP4, decodeMXFP4, []words{highHalves, e2m1Low, e2m1High, lowNibbles, pairShifts, halvesTwice}},
}

type words = [8]uint32

func every(word uint32) words { return words{word, word, word, word, word, word, word, word} }

var (
	highHalves, lowNibbles, e4m3InFloat16 = every(0xffff0000), every(0x0f0f0f0f), every(0xbf80bf80)

	indexShifts, pairShifts = words{0, 0, 0, 0, 4, 4, 4, 4}, words{0, 0, 4, 4, 0, 0, 4, 4}
	halvesTwice             = words{0x03020100, 0x07060504, 0x03020100, 0x07060504, 0x0b0a0908, 0x0f0e0d0c, 0x0b0a0908, 0x0f0e0d0c}

	// The bytes of the E2M1 numbers as BF16.
	e2m1Low  = words{0xc0800000, 0xc0804000, 0xc0800000, 0xc0804000, 0xc0800000, 0xc0804000, 0xc0800000, 0xc0804000}
	e2m1High = words{0x3f3f3f00, 0x40404040, 0xbfbfbf80, 0xc0c0c0c0, 0x3f3f3f00, 0x40404040, 0xbfbfbf80, 0xc0c0c0c0}
)

// codedTile is a tile that decodes its weights. See kernel.codedKernel for its contract.
type codedTile struct {
	tile
	coding
	x, w, escapes []reg.Register
	xStride       reg.Register
	rounds        reg.Register              // left in the block
	plain         reg.Register              // nil unless the tile keeps what it decodes
	headers       reg.Register              // 64 bytes for each panel, as open leaves them
	held          map[words]reg.VecPhysical // the constants that have a register
	rare          []func()                  // code that belongs outside the loop
}

func generateCodedTiles() {
	(&codedTile{tile: tile{avx2, 1, 4}, coding: codings[0]}).generate() // only BF12 waits for memory
	for _, c := range codings {
		for rows := 1; rows <= avx2.tileRows; rows++ {
			(&codedTile{tile: tile{avx2, rows, 1}, coding: c}).generate()
		}
		for rows := 1; rows <= 2; rows++ {
			(&codedTile{tile: tile{avx2, rows, 2}, coding: c}).generate()
		}
	}
}

// Six rows leave four registers: two of weights, one of a round's codes, and one of
// inputs. A single row keeps both steps' inputs, and constants get what is left.
func (t *codedTile) codes() reg.VecPhysical { return t.register(t.sums() + 2) }

func (t *codedTile) input(step int) reg.VecPhysical {
	if t.rows > 1 {
		step = 0
	}
	return t.register(t.sums() + 3 + step)
}

func (t *codedTile) holdConstants() {
	t.held = map[words]reg.VecPhysical{}
	free := int(t.input(1).PhysicalIndex()) + 1
	for i, c := range t.constants[:min(len(t.constants), 16-free)] {
		t.held[c] = t.register(free + i)
		VMOVUPS(constantVector(c), t.held[c])
	}
}

func (t *codedTile) constant(c words) Op {
	if v, ok := t.held[c]; ok {
		return v
	}
	return constantVector(c)
}

func (t *codedTile) header(panel, half int) Mem {
	return Mem{Base: t.headers, Disp: 64*panel + 32*half}
}

func (t *codedTile) generate() {
	t.function(fmt.Sprintf("tile%dx%d%s", t.rows, t.panels, t.suffix),
		"func(dst *float32, dstStride int, x *float32, xStride int, w *byte, panelBytes, blocks, rounds, groups int,"+
			"accumulate bool, escapes, plain *byte, plainStep int, next uintptr, leadStep int)")
	load := func(name string) reg.Register { return Load(Param(name), GP64()) }
	t.headers = GP64()
	if t.rows > 1 {
		t.xStride = load("xStride")
	}
	LEAQ(AllocLocal(64*t.panels+32).Offset(31), t.headers)
	ANDQ(I8(-32), t.headers)
	if t.rows > 3 {
		t.plain = load("plain")
	}

	t.holdConstants()

	Label("group")
	t.startSums()
	t.x, t.w = spread("x", (t.rows+2)/3, "xStride", 3), spread("w", t.panels, "panelBytes", 1)
	blocks, lead := load("blocks"), load("next")
	SUBQ(t.w[0], lead)
	Label("block")
	for panel, w := range t.w {
		t.open(t, panel)
		ADDQ(U8(t.headerBytes), w)
	}
	t.rounds = load("rounds")
	t.loop(lead)
	DECQ(blocks)
	JNE(LabelRef("block"))
	t.finishGroup("panelBytes")
	for _, emit := range t.rare {
		emit()
	}
}

// loop prefetches lead bytes after what it reads.
func (t *codedTile) loop(lead reg.Register) {
	Label("round")
	for step := 0; step < 2 && t.rows == 1; step++ {
		VBROADCASTSS(Mem{Base: t.x[0], Disp: 4 * step}, t.input(step))
	}
	for panel, w := range t.w {
		t.decode(t, panel, func(step int) {
			for row := range t.rows {
				if t.rows > 1 {
					VBROADCASTSS(indexed(t.x[row/3], t.xStride, row%3).Offset(4*step), t.input(step))
				}
				for half := range 2 {
					VFMADD231PS(t.weights(half), t.input(step), t.sum(row, panel, half))
				}
			}
		})
		PREFETCHT0(indexed(w, lead, 1))
		ADDQ(U8(t.roundBytes), w)
	}
	for _, x := range t.x {
		ADDQ(U8(8), x)
	}
	if t.plain != nil {
		ADDQ(argument("plainStep"), t.plain)
		ADDQ(argument("leadStep"), lead)
	}
	DECQ(t.rounds)
	JNE(LabelRef("round"))
}

// keep stores a register as the given one of a round's plain weights.
func (t *codedTile) keep(v reg.VecPhysical, index int) {
	if t.plain != nil {
		VMOVUPS(v, Mem{Base: t.plain, Disp: 32 * index})
	}
}

// pickNibbles keeps four bits of each byte, from the bit that shifts gives for its word.
func (t *codedTile) pickNibbles(v reg.VecPhysical, shifts words) {
	VPSRLVD(t.constant(shifts), v, v)
	VPAND(t.constant(lowNibbles), v, v)
}

// joinBytes makes two steps of BF16 from the low bytes in the first register of weights and the high bytes in codes.
func (t *codedTile) joinBytes(use func(step int, pairs reg.VecPhysical)) {
	VPUNPCKLBW(t.codes(), t.weights(0), t.weights(1))
	VPUNPCKHBW(t.codes(), t.weights(0), t.codes())
	use(0, t.weights(1))
	use(1, t.codes())
}

func (t *codedTile) widenPairs(pairs reg.VecPhysical) {
	VPSLLD(U8(16), pairs, t.weights(0))
	VPAND(t.constant(highHalves), pairs, t.weights(1))
}

// scale finishes a step of minifloats.
func (t *codedTile) scale(panel, step int) {
	for half := range 2 {
		VMULPS(t.header(panel, half), t.weights(half), t.weights(half))
		t.keep(t.weights(half), 2*step+half)
	}
}

// escapeLeadBytes is how far ahead escapes are fetched. Those of later blocks follow.
const escapeLeadBytes = 256

func openBF12(t *codedTile, panel int) {
	VBROADCASTI128(Mem{Base: t.w[panel]}, t.weights(0))
	VMOVUPS(t.weights(0), t.header(panel, 0))
	escape := Load(Param("escapes"), GP64())
	ADDQ(Mem{Base: t.w[panel], Disp: 16}, escape)
	PREFETCHT0(Mem{Base: escape, Disp: escapeLeadBytes})
	t.escapes = append(t.escapes, escape)
}

func decodeBF12(t *codedTile, panel int, use func(step int)) {
	round, escape := Mem{Base: t.w[panel]}, Mem{Base: t.escapes[panel]}
	escaped, join := fmt.Sprint("escaped", panel), fmt.Sprint("join", panel)
	CMPL(t.rounds.(reg.GPVirtual).As32(), escape)
	JEQ(LabelRef(escaped))
	VBROADCASTI128(round.Offset(32), t.codes())
	t.pickNibbles(t.codes(), indexShifts)
	VMOVUPS(t.header(panel, 0), t.weights(0))
	VPSHUFB(t.codes(), t.weights(0), t.codes())
	Label(join)
	VMOVUPS(round, t.weights(0))
	t.joinBytes(func(step int, pairs reg.VecPhysical) {
		t.keep(pairs, step)
		t.widenPairs(pairs)
		use(step)
	})
	t.rare = append(t.rare, func() {
		Label(escaped)
		VMOVUPS(escape.Offset(4), t.codes())
		ADDQ(U8(36), escape.Base)
		PREFETCHT0(escape.Offset(escapeLeadBytes))
		JMP(LabelRef(join))
	})
}

func openFP8(t *codedTile, panel int) {
	for half := range 2 {
		VMOVUPS(Mem{Base: t.w[panel], Disp: 32 * half}, t.weights(0))
		VMOVUPS(t.weights(0), t.header(panel, half))
	}
}

// decodeFP8 goes by way of float16, whose conversion takes subnormal numbers at full speed.
func decodeFP8(t *codedTile, panel int, use func(step int)) {
	low, high := t.weights(0), t.weights(1)
	VMOVUPS(Mem{Base: t.w[panel]}, t.codes())
	VPSLLW(U8(8), t.codes(), low)
	for step, highBytes := range []reg.VecPhysical{low, t.codes()} {
		VPSRAW(U8(1), highBytes, low)
		VPAND(t.constant(e4m3InFloat16), low, low)
		VEXTRACTI128(U8(1), low, high.AsX())
		VCVTPH2PS(low.AsX(), low)
		VCVTPH2PS(high.AsX(), high)
		t.scale(panel, step)
		use(step)
	}
}

func openMXFP4(t *codedTile, panel int) {
	for half := range 2 {
		VPMOVZXBD(Mem{Base: t.w[panel], Disp: 8 * half}, t.weights(0))
		VPSLLD(U8(23), t.weights(0), t.weights(0))
		VPMAXSD(repeated(1<<22), t.weights(0), t.weights(0))
		VMOVUPS(t.weights(0), t.header(panel, half))
	}
}

// decodeMXFP4 looks up both bytes of each number as BF16.
func decodeMXFP4(t *codedTile, panel int, use func(step int)) {
	numbers := t.weights(1)
	lookUp := func(bytes words, dst reg.VecPhysical) {
		table, held := t.held[bytes]
		if !held {
			table = dst
			VMOVUPS(constantVector(bytes), table)
		}
		VPSHUFB(numbers, table, dst)
	}
	VBROADCASTI128(Mem{Base: t.w[panel]}, numbers)
	VPSHUFB(t.constant(halvesTwice), numbers, numbers)
	t.pickNibbles(numbers, pairShifts)
	lookUp(e2m1Low, t.weights(0))
	lookUp(e2m1High, t.codes())
	t.joinBytes(func(step int, pairs reg.VecPhysical) {
		t.widenPairs(pairs)
		t.scale(panel, step)
		use(step)
	})
}
