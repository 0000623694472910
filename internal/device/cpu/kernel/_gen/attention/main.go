// Attention writes the x86 assembly that reads the KV cache. It uses AVX2 alone:
// memory sets the pace, and a chain of multiply-adds has the same bits at any width.
package main

import (
	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	lanes       = 8
	vectorBytes = 4 * lanes
	cacheLine   = 64
)

func main() {
	for _, int8 := range []bool{false, true} {
		for rows := 1; rows <= 6; rows++ {
			pages{rows, 1, int8}.generate()
		}
		for rows := 1; rows <= 3; rows++ {
			pages{rows, 2, int8}.generate()
		}
	}
	widen()
	constants := newSoftmaxConstants()
	constants.softmax("softmax", false)
	constants.softmax("scaledSoftmax", true)
	Generate()
}

func function(name, signature string) {
	TEXT(name+"AVX2", NOSPLIT, signature)
	Pragma("noescape")
}

func finish() {
	VZEROUPPER()
	RET()
}

func load(name string) reg.Register { return Load(Param(name), GP64()) }

// argument is where a parameter lies in the caller's frame.
func argument(name string) Mem { return inFrame(Param(name)) }

func result(name string) Mem { return inFrame(Return(name)) }

func inFrame(c gotypes.Component) Mem {
	basic, err := c.Resolve()
	if err != nil {
		panic(err)
	}
	return basic.Addr
}

func widenInt8(at Mem) reg.VecVirtual {
	v := YMM()
	VPMOVSXBD(at, v)
	VCVTDQ2PS(v, v)
	return v
}

// widen takes a positive multiple of two registers.
func widen() {
	function("widen", "func(dst *float32, src *byte, count int)")
	dst, src, count := load("dst"), load("src"), load("count")
	Label("round")
	for i := range 2 {
		VMOVUPS(widenInt8(Mem{Base: src, Disp: i * lanes}), Mem{Base: dst, Disp: i * vectorBytes})
	}
	ADDQ(U8(2*lanes), src)
	ADDQ(U8(2*vectorBytes), dst)
	SUBQ(U8(2*lanes), count)
	JGT(LabelRef("round"))
	finish()
}
