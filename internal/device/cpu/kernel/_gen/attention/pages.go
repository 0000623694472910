package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	stepsPerRound = 4
	pageEntry     = 16 // the size of a kernel.Page
	scaleLines    = 4  // hold the scales of a whole page
)

// pages is the kernel that multiplies rows by a list of pages, with so many
// panels of outputs in registers. See kernel.pageKernel for its contract.
type pages struct {
	rows, panels int
	int8         bool
}

// state is the registers of the inner loop.
type state struct {
	sums               []reg.VecVirtual // by row, panel and half
	highHalves         reg.VecVirtual
	x, w               []reg.Register // one for every three rows, and one for each panel
	xStride, stepBytes reg.Register
	ahead              reg.Register
}

func (k pages) generate() {
	format := "BF16"
	if k.int8 {
		format = "Int8"
	}
	function(fmt.Sprintf("pages%dx%d%s", k.rows, k.panels, format),
		"func(dst *float32, dstStride int, x *float32, xStride int, cache *byte, pages *[2]int,"+
			"count, lead, stepBytes, panelBytes, steps, groups int, weigh bool)")
	s := &state{xStride: load("xStride"), stepBytes: load("stepBytes"), ahead: GP64()}
	if !k.int8 {
		s.highHalves = YMM()
		VPCMPEQD(s.highHalves, s.highHalves, s.highHalves)
		VPSLLD(U8(16), s.highHalves, s.highHalves)
	}
	dst := load("dst")
	Label("page")
	first, groups := k.openPage(s), load("groups")
	Label("group")
	k.startSums(s, dst)
	k.startCursors(s, first)
	k.loops(s)
	k.eachSum(s, dst, func(sum reg.VecVirtual, at Mem) { VMOVUPS(sum, at) })
	ADDQ(U32(2*k.panels*vectorBytes), dst)
	for range k.panels {
		ADDQ(argument("panelBytes"), first)
	}
	DECQ(groups)
	JNE(LabelRef("group"))

	Comment("Scores move on in dst. Weighing moves on in x, and adds to the same outputs.")
	CMPB(argument("weigh"), U8(0))
	JEQ(LabelRef("next"))
	MOVQ(argument("dst"), dst)
	Store(s.x[0], Param("x"))
	Label("next")
	ADDQ(U8(pageEntry), argument("pages"))
	DECQ(argument("count"))
	JNE(LabelRef("page"))
	finish()
}

// openPage returns the page's address, and aims the prefetches at a later page.
func (k pages) openPage(s *state) reg.Register {
	first, entry, later := load("cache"), load("pages"), load("lead")
	IMUL3Q(U8(pageEntry), later, later)
	ADDQ(entry, later)
	MOVQ(Mem{Base: later}, s.ahead)
	ADDQ(first, s.ahead)
	if k.int8 {
		MOVQ(Mem{Base: later, Disp: 8}, later)
		for line := range scaleLines {
			PREFETCHT0(Mem{Base: first, Index: later, Scale: 1, Disp: line * cacheLine})
		}
	}
	ADDQ(Mem{Base: entry}, first)
	return first
}

func (k pages) startSums(s *state, dst reg.Register) {
	for range 2 * k.rows * k.panels {
		sum := YMM()
		VPXOR(sum, sum, sum)
		s.sums = append(s.sums, sum)
	}
	CMPB(argument("weigh"), U8(0))
	JEQ(LabelRef("started"))
	k.eachSum(s, dst, func(sum reg.VecVirtual, at Mem) { VMOVUPS(at, sum) })
	Label("started")
}

// eachSum pairs the sums with their places in dst.
func (k pages) eachSum(s *state, dst reg.Register, visit func(sum reg.VecVirtual, at Mem)) {
	at := GP64()
	MOVQ(dst, at)
	for i, sum := range s.sums {
		column := i % (2 * k.panels)
		if i > 0 && column == 0 {
			ADDQ(argument("dstStride"), at)
		}
		visit(sum, Mem{Base: at, Disp: column * vectorBytes})
	}
}

func (k pages) startCursors(s *state, first reg.Register) {
	s.x = []reg.Register{load("x")}
	if k.rows > 3 {
		x := GP64()
		LEAQ(indexed(s.x[0], s.xStride, 2), x)
		ADDQ(s.xStride, x)
		s.x = append(s.x, x)
	}
	for panel := range k.panels {
		w := GP64()
		MOVQ(first, w)
		if panel > 0 {
			ADDQ(argument("panelBytes"), w)
		}
		s.w = append(s.w, w)
	}
}

// loops takes whole rounds and then single steps. A round prefetches as many bytes
// as it reads, in order of address: that is a quarter faster than a stream for each panel.
func (k pages) loops(s *state) {
	roundBytes := stepsPerRound * k.panels * vectorBytes
	if k.int8 {
		roundBytes /= 2
	}
	left := load("steps")
	SUBQ(U8(stepsPerRound), left)
	JLT(LabelRef("rest"))
	Label("round")
	for step := range stepsPerRound {
		if at := step * roundBytes / stepsPerRound; at%cacheLine == 0 {
			PREFETCHT1(Mem{Base: s.ahead, Disp: at})
		}
		if k.step(s, step); step%2 == 1 {
			s.advanceW(2)
		}
	}
	ADDQ(U32(roundBytes), s.ahead)
	s.advanceX(stepsPerRound)
	SUBQ(U8(stepsPerRound), left)
	JGE(LabelRef("round"))
	Label("rest")
	ADDQ(U8(stepsPerRound), left)
	JEQ(LabelRef("done"))
	Label("single")
	k.step(s, 0)
	s.advanceW(1)
	s.advanceX(1)
	DECQ(left)
	JNE(LabelRef("single"))
	Label("done")
}

func (s *state) advanceW(steps int) {
	for _, w := range s.w {
		LEAQ(indexed(w, s.stepBytes, steps), w)
	}
}

func (s *state) advanceX(steps int) {
	for _, x := range s.x {
		ADDQ(U8(4*steps), x)
	}
}

// indexed is base + count*stride, for a count up to 2.
func indexed(base, stride reg.Register, count int) Mem {
	if count == 0 {
		return Mem{Base: base}
	}
	return Mem{Base: base, Index: stride, Scale: uint8(count)}
}

// step keeps either every row's input or a panel's weights in registers, as the sums leave room.
func (k pages) step(s *state, step int) {
	input := func(row int) reg.VecVirtual {
		v := YMM()
		VBROADCASTSS(indexed(s.x[row/3], s.xStride, row%3).Offset(4*step), v)
		return v
	}
	var kept []reg.VecVirtual
	if k.panels > 1 && (k.int8 || k.rows < 3) {
		for row := range k.rows {
			kept = append(kept, input(row))
		}
	}
	for panel := range k.panels {
		weights := k.halves(s, indexed(s.w[panel], s.stepBytes, step%2))
		sums := func(row int) []reg.VecVirtual { return s.sums[2*(row*k.panels+panel):] }
		if kept != nil {
			for half := range 2 {
				w := weights(half)
				for row, x := range kept {
					VFMADD231PS(w, x, sums(row)[half])
				}
			}
			continue
		}
		low, high := weights(0), weights(1)
		for row := range k.rows {
			x := input(row)
			VFMADD231PS(low, x, sums(row)[0])
			VFMADD231PS(high, x, sums(row)[1])
		}
	}
}

// halves returns an emitter that widens the first half of a panel's step, and then the second.
func (k pages) halves(s *state, at Mem) func(half int) reg.VecVirtual {
	if k.int8 {
		return func(half int) reg.VecVirtual { return widenInt8(at.Offset(half * lanes)) }
	}
	words := YMM()
	VMOVUPS(at, words)
	return func(half int) reg.VecVirtual {
		v := YMM()
		if half == 0 {
			VPSLLD(U8(16), words, v)
		} else {
			VPAND(s.highHalves, words, v)
		}
		return v
	}
}
