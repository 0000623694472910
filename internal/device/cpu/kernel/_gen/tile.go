package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// format mirrors kernel.Format.
type format int

const (
	f32 format = iota
	f16
	bf16
	bf16Pairs
)

func (f format) String() string { return [...]string{"f32", "f16", "bf16", "pairs"}[f] }

// tile is the matmul kernel that keeps rows by panels of outputs in registers.
// See kernel.tileKernel for its contract.
type tile struct {
	isa
	rows, panels int
}

// cursors are the general registers of a tile's inner loop.
type cursors struct {
	x              []reg.Register // one for every three rows
	w              []reg.Register // one for each panel
	next           []reg.Register // one for every two panels
	xStride        reg.Register
	stepBytes      reg.Register
	nextPanelBytes reg.Register
	nextStep       reg.Register
	rounds         reg.Register
}

// Vector registers are assigned by hand, because raw opcodes must name them.
// First come the sums, then two of weights, the BF16 mask, and inputs.
func (t tile) register(i int) reg.VecPhysical {
	size := reg.S256
	if t.is512() {
		size = reg.S512
	}
	return reg.Vector.Lookup(reg.Index(i), size).(reg.VecPhysical)
}

func (t tile) sums() int { return 2 * t.rows * t.panels }

func (t tile) sum(row, panel, half int) reg.VecPhysical {
	return t.register(2*(row*t.panels+panel) + half)
}

func (t tile) weights(half int) reg.VecPhysical { return t.register(t.sums() + half) }
func (t tile) highHalves() reg.VecPhysical      { return t.register(t.sums() + 2) }

// keepsInputs says whether each row's input has a register that lasts through all panels.
func (t tile) keepsInputs() bool { return t.sums()+3+t.rows <= 2*t.lanes }

func (t tile) input(row int) reg.VecPhysical {
	if !t.keepsInputs() {
		row = 0
	}
	return t.register(t.sums() + 3 + row)
}

// stepsPerRound makes a round of the loop read one cache line of 16-bit weights.
func (t tile) stepsPerRound() int { return 64 / t.bytes() }

func (t tile) generate() {
	t.function(fmt.Sprintf("tile%dx%d", t.rows, t.panels),
		"func(dst *float32, dstStride int, x *float32, xStride int, w *byte, stepBytes, panelBytes, steps, groups, format int,"+
			"accumulate bool, next uintptr, nextStep, nextPanelBytes int)")
	VBROADCASTSS(constantBits(0xffff0000), t.highHalves())

	Label("group")
	t.startSums()
	c := t.loadCursors()
	formats := []format{bf16, f16, f32}
	if t.is512() {
		formats = append(formats, bf16Pairs)
	}
	for _, f := range formats[1:] {
		CMPQ(argument("format"), U8(f))
		JEQ(LabelRef(f.String()))
	}
	for i, f := range formats {
		if i > 0 {
			JMP(LabelRef("store"))
			Label(f.String())
		}
		t.loop(c, f)
	}

	Label("store")
	t.finishGroup("nextPanelBytes")
}

// finishGroup stores the sums and goes on to the next group, if there is one.
func (t tile) finishGroup(nextPanelBytes string) {
	t.eachSum(func(sum reg.VecPhysical, at Mem) { VMOVUPS(sum, at) })
	Comment("The arguments themselves move on to the next group of panels.")
	ADDQ(U32(2*t.panels*t.bytes()), argument("dst"))
	for _, pair := range [][2]string{{"w", "panelBytes"}, {"next", nextPanelBytes}} {
		ADDQ(multiple(pair[1], t.panels), argument(pair[0]))
	}
	DECQ(argument("groups"))
	JNE(LabelRef("group"))
	finish()
}

// multiple loads a parameter times a factor.
func multiple(name string, factor int) reg.Register {
	value := Load(Param(name), GP64())
	if factor > 1 {
		IMUL3Q(U8(factor), value, value)
	}
	return value
}

// spread makes count pointers, each so many strides after the last.
func spread(name string, count int, stride string, strides int) []reg.Register {
	pointers := []reg.Register{Load(Param(name), GP64())}
	for len(pointers) < count {
		pointer := multiple(stride, strides)
		ADDQ(pointers[len(pointers)-1], pointer)
		pointers = append(pointers, pointer)
	}
	return pointers
}

func (t tile) startSums() {
	for i := range t.sums() {
		t.zero(t.register(i))
	}
	CMPB(argument("accumulate"), U8(0))
	JEQ(LabelRef("started"))
	t.eachSum(func(sum reg.VecPhysical, at Mem) { VMOVUPS(at, sum) })
	Label("started")
}

// eachSum pairs the sums with their places in dst.
func (t tile) eachSum(visit func(sum reg.VecPhysical, at Mem)) {
	dst := Load(Param("dst"), GP64())
	for row := range t.rows {
		if row > 0 {
			ADDQ(argument("dstStride"), dst)
		}
		for i := range 2 * t.panels {
			visit(t.sum(row, i/2, i%2), Mem{Base: dst, Disp: i * t.bytes()})
		}
	}
}

func (t tile) loadCursors() cursors {
	load := func(name string) reg.Register { return Load(Param(name), GP64()) }
	c := cursors{stepBytes: load("stepBytes"), nextStep: load("nextStep"), rounds: load("steps")}
	if t.rows > 1 {
		c.xStride = load("xStride")
	}
	if t.panels > 1 {
		c.nextPanelBytes = load("nextPanelBytes")
	}
	c.next = spread("next", (t.panels+1)/2, "nextPanelBytes", 2)
	c.x = spread("x", (t.rows+2)/3, "xStride", 3)
	c.w = spread("w", t.panels, "panelBytes", 1)
	if t.stepsPerRound() == 2 {
		Comment("An odd number of steps starts one step early, and skips that step.")
		INCQ(c.rounds)
		SHRQ(U8(1), c.rounds)
		JCS(LabelRef("even"))
		for _, x := range c.x {
			SUBQ(U8(4), x)
		}
		for _, w := range c.w {
			SUBQ(c.stepBytes, w)
		}
		Label("even")
	}
	return c
}

func (t tile) loop(c cursors, f format) {
	round, second := f.String()+"_round", f.String()+"_second"
	if t.stepsPerRound() == 2 {
		TESTQ(U32(1), argument("steps"))
		JNE(LabelRef(second))
	}
	Label(round)
	t.step(c, f, 0)
	if t.stepsPerRound() == 2 {
		Label(second)
		t.step(c, f, 1)
	}
	for panel := range t.panels {
		at := indexed(c.next[panel/2], c.nextPanelBytes, panel%2)
		PREFETCHT0(at)
		if f == f32 || f == bf16Pairs {
			PREFETCHT0(at.Offset(64))
		}
	}
	for _, next := range c.next {
		ADDQ(c.nextStep, next)
	}
	for _, x := range c.x {
		ADDQ(U8(4*t.stepsPerRound()), x)
	}
	for _, w := range c.w {
		LEAQ(indexed(w, c.stepBytes, t.stepsPerRound()), w)
	}
	DECQ(c.rounds)
	JNE(LabelRef(round))
}

// indexed is base + count*stride, for a count up to 2.
func indexed(base, stride reg.Register, count int) Mem {
	if count == 0 {
		return Mem{Base: base}
	}
	return Mem{Base: base, Index: stride, Scale: uint8(count)}
}

func (t tile) step(c cursors, f format, step int) {
	for panel := range t.panels {
		t.widen(f, indexed(c.w[panel], c.stepBytes, step))
		for row := range t.rows {
			if panel == 0 || !t.keepsInputs() {
				VBROADCASTSS(indexed(c.x[row/3], c.xStride, row%3).Offset(4*step), t.input(row))
			}
			for half := range 2 {
				if f == bf16Pairs {
					vdpbf16ps(t.weights(half), t.input(row), t.sum(row, panel, half))
				} else {
					VFMADD231PS(t.weights(half), t.input(row), t.sum(row, panel, half))
				}
			}
		}
	}
}

// widen loads one step of a panel into the two registers of weights.
func (t tile) widen(f format, at Mem) {
	low, high := t.weights(0), t.weights(1)
	switch f {
	case bf16:
		VMOVUPS(at, high)
		VPSLLD(U8(16), high, low)
		t.and(t.highHalves(), high, high)
	case f16:
		VCVTPH2PS(at, low)
		VCVTPH2PS(at.Offset(t.bytes()/2), high)
	default:
		VMOVUPS(at, low)
		VMOVUPS(at.Offset(t.bytes()), high)
	}
}

// vdpbf16ps adds the dot products of the BF16 pairs in a and b to sum. Go's
// assembler lacks it, so it is encoded here: EVEX.512.F3.0F38.W0 52 /r.
func vdpbf16ps(a, b, sum reg.VecPhysical) {
	rm, v, r := uint32(a.PhysicalIndex()), uint32(b.PhysicalIndex()), uint32(sum.PhysicalIndex())
	inverted := func(register uint32, bit int) uint32 { return ^register >> bit & 1 }
	p0 := inverted(r, 3)<<7 | inverted(rm, 4)<<6 | inverted(rm, 3)<<5 | inverted(r, 4)<<4 | 0b10
	p1 := (^v&15)<<3 | 0b110
	p2 := 0b10<<5 | inverted(v, 4)<<3
	modRM := 0b11<<6 | r&7<<3 | rm&7
	// avo prints the opcode as it is, so the instruction and its name fit one line.
	Instruction(&ir.Instruction{Opcode: fmt.Sprintf("LONG $0x%08x; WORD $0x%04x // VDPBF16PS %s, %s, %s",
		0x62|p0<<8|p1<<16|p2<<24, 0x52|modRM<<8, a.Asm(), b.Asm(), sum.Asm())})
}
