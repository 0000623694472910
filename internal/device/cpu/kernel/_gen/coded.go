package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// coding mirrors kernel.Coding, which describes the layouts.
type coding struct {
	name                    string
	headerBytes, roundBytes int
	// open reads a block's header, and decode a round. It calls use with each
	// step's weights in the tile's two registers for them.
	open   func(t *codedTile, panel int)
	decode func(t *codedTile, panel int, use func(step int))
}

var codings = []coding{
	{"BF12", 48, 48, openBF12, decodeBF12},
	{"FP8", 64, 32, openFP8, decodeFP8},
	{"MXFP4", 16, 16, openMXFP4, decodeMXFP4},
}

// codedTile is a tile that decodes its weights. See kernel.codedKernel for its contract.
type codedTile struct {
	tile
	coding
	x, w, escapes []reg.Register
	xStride       reg.Register
	rounds        reg.Register // left in the block
	plain         reg.Register // nil unless the tile keeps what it decodes
	headers       reg.Register // 64 bytes for each panel, as open leaves them
	rare          []func()     // code that belongs outside the loop
}

func generateCodedTiles() {
	for _, c := range codings {
		for rows := 1; rows <= avx2.tileRows; rows++ {
			(&codedTile{tile: tile{avx2, rows, 1}, coding: c}).generate()
		}
		for rows := 1; rows <= 2; rows++ {
			(&codedTile{tile: tile{avx2, rows, 2}, coding: c}).generate()
		}
	}
}

// Six rows leave four registers: two of weights, one of a round's codes, and one that
// serves decoding and then the inputs. So constants are operands in memory.
func (t *codedTile) codes() reg.VecPhysical { return t.register(t.sums() + 2) }
func (t *codedTile) spare() reg.VecPhysical { return t.register(t.sums() + 3) }

func (t *codedTile) header(panel, half int) Mem {
	return Mem{Base: t.headers, Disp: 64*panel + 32*half}
}

func (t *codedTile) generate() {
	t.function(fmt.Sprintf("tile%dx%d%s", t.rows, t.panels, t.coding.name),
		"func(dst *float32, dstStride int, x *float32, xStride int, w *byte, panelBytes, blocks, rounds, groups int,"+
			"accumulate bool, escapes, plain *byte, plainStep int, next uintptr, nextStep int)")
	load := func(name string) reg.Register { return Load(Param(name), GP64()) }
	t.headers, t.xStride = GP64(), load("xStride")
	LEAQ(AllocLocal(64*t.panels+32).Offset(31), t.headers)
	ANDQ(I8(-32), t.headers)
	if t.rows > 3 {
		t.plain = load("plain")
	}

	Label("group")
	t.startSums()
	t.x, t.w = spread("x", (t.rows+2)/3, "xStride", 3), spread("w", t.panels, "panelBytes", 1)
	next, blocks := spread("next", t.panels, "panelBytes", 1), load("blocks")
	Label("block")
	for panel, w := range t.w {
		t.open(t, panel)
		ADDQ(U8(t.headerBytes), w)
	}
	t.rounds = load("rounds")
	t.loop(next)
	DECQ(blocks)
	JNE(LabelRef("block"))
	t.finishGroup("panelBytes")
	for _, emit := range t.rare {
		emit()
	}
}

func (t *codedTile) loop(next []reg.Register) {
	Label("round")
	for panel, w := range t.w {
		t.decode(t, panel, func(step int) {
			for row := range t.rows {
				VBROADCASTSS(indexed(t.x[row/3], t.xStride, row%3).Offset(4*step), t.spare())
				for half := range 2 {
					VFMADD231PS(t.weights(half), t.spare(), t.sum(row, panel, half))
				}
			}
		})
		PREFETCHT0(Mem{Base: next[panel]})
		ADDQ(argument("nextStep"), next[panel])
		ADDQ(U8(t.roundBytes), w)
	}
	for _, x := range t.x {
		ADDQ(U8(8), x)
	}
	if t.plain != nil {
		ADDQ(argument("plainStep"), t.plain)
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
func pickNibbles(v reg.VecPhysical, shifts [8]uint32) {
	VPSRLVD(constantVector(shifts), v, v)
	VPAND(repeated(0x0f0f0f0f), v, v)
}

// joinBytes makes two steps of BF16 from the low bytes in spare and the high bytes in codes.
func (t *codedTile) joinBytes(use func(step int, pairs reg.VecPhysical)) {
	VPUNPCKLBW(t.codes(), t.spare(), t.weights(1))
	VPUNPCKHBW(t.codes(), t.spare(), t.codes())
	use(0, t.weights(1))
	use(1, t.codes())
}

func (t *codedTile) widenPairs(pairs reg.VecPhysical) {
	VPSLLD(U8(16), pairs, t.weights(0))
	VPAND(repeated(0xffff0000), pairs, t.weights(1))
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
	VBROADCASTI128(Mem{Base: t.w[panel]}, t.spare())
	VMOVUPS(t.spare(), t.header(panel, 0))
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
	pickNibbles(t.codes(), [8]uint32{0, 0, 0, 0, 4, 4, 4, 4})
	VMOVUPS(t.header(panel, 0), t.spare())
	VPSHUFB(t.codes(), t.spare(), t.codes())
	Label(join)
	VMOVUPS(round, t.spare())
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
		VMOVUPS(Mem{Base: t.w[panel], Disp: 32 * half}, t.spare())
		VMOVUPS(t.spare(), t.header(panel, half))
	}
}

// decodeFP8 goes by way of float16, whose conversion takes subnormal numbers at full speed.
func decodeFP8(t *codedTile, panel int, use func(step int)) {
	low, high := t.weights(0), t.weights(1)
	VMOVUPS(Mem{Base: t.w[panel]}, t.codes())
	VPSLLW(U8(8), t.codes(), low)
	for step, highBytes := range []reg.VecPhysical{low, t.codes()} {
		VPSRAW(U8(1), highBytes, low)
		VPAND(repeated(0xbf80bf80), low, low)
		VEXTRACTI128(U8(1), low, high.AsX())
		VCVTPH2PS(low.AsX(), low)
		VCVTPH2PS(high.AsX(), high)
		t.scale(panel, step)
		use(step)
	}
}

func openMXFP4(t *codedTile, panel int) {
	for half := range 2 {
		VPMOVZXBD(Mem{Base: t.w[panel], Disp: 8 * half}, t.spare())
		VPSLLD(U8(23), t.spare(), t.spare())
		VPMAXSD(repeated(1<<22), t.spare(), t.spare())
		VMOVUPS(t.spare(), t.header(panel, half))
	}
}

// decodeMXFP4 looks up both bytes of each number as BF16.
func decodeMXFP4(t *codedTile, panel int, use func(step int)) {
	lookUp := func(table [4]uint32, dst reg.VecPhysical) {
		VMOVUPS(constantVector([8]uint32(append(table[:], table[:]...))), dst)
		VPSHUFB(t.weights(0), dst, dst)
	}
	const first, second, third, fourth = 0x03020100, 0x07060504, 0x0b0a0908, 0x0f0e0d0c
	VBROADCASTI128(Mem{Base: t.w[panel]}, t.weights(0))
	VPSHUFB(constantVector([8]uint32{first, second, first, second, third, fourth, third, fourth}), t.weights(0), t.weights(0))
	pickNibbles(t.weights(0), [8]uint32{0, 0, 4, 4, 0, 0, 4, 4})
	lookUp([4]uint32{0xc0800000, 0xc0804000, 0xc0800000, 0xc0804000}, t.spare())
	lookUp([4]uint32{0x3f3f3f00, 0x40404040, 0xbfbfbf80, 0xc0c0c0c0}, t.codes())
	t.joinBytes(func(step int, pairs reg.VecPhysical) {
		t.widenPairs(pairs)
		t.scale(panel, step)
		use(step)
	})
}
