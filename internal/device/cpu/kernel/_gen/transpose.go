package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// squares is the registers that walk one side of a transposition. Strides count 16-bit values.
type squares struct{ at, pair, odd, next reg.Register }

func loadSquares(side string) squares {
	load := func(name string) reg.Register { return Load(Param(side+name), GP64()) }
	return squares{load(""), load("Pair"), load("Odd"), load("Next")}
}

// eachRow visits the eight rows of a square, and moves on to the next square.
func (s squares) eachRow(visit func(row int, at Mem)) {
	at := GP64()
	MOVQ(s.at, at)
	for row := 0; row < 8; row += 2 {
		if row > 0 {
			LEAQ(Mem{Base: at, Index: s.pair, Scale: 2}, at)
		}
		visit(row, Mem{Base: at})
		visit(row+1, Mem{Base: at, Index: s.odd, Scale: 2})
	}
	LEAQ(Mem{Base: s.at, Index: s.next, Scale: 2}, s.at)
}

// generateTranspose writes the counterpart of transposePortable. Memory sets its
// pace, so one width serves every set.
func generateTranspose() {
	TEXT("transposeAVX", NOSPLIT, "func(dst, src *uint16, dstPair, dstOdd, dstNext, srcPair, srcOdd, srcNext, count int)")
	Pragma("noescape")
	dst, src, count := loadSquares("dst"), loadSquares("src"), Load(Param("count"), GP64())
	Label("square")
	var rows [8]reg.VecVirtual
	src.eachRow(func(row int, at Mem) {
		rows[row] = XMM()
		VMOVDQU(at, rows[row])
	})
	// Three perfect shuffles of eight rows transpose them.
	for range 3 {
		var shuffled [8]reg.VecVirtual
		for i := range 4 {
			shuffled[2*i], shuffled[2*i+1] = XMM(), XMM()
			VPUNPCKLWD(rows[i+4], rows[i], shuffled[2*i])
			VPUNPCKHWD(rows[i+4], rows[i], shuffled[2*i+1])
		}
		rows = shuffled
	}
	dst.eachRow(func(row int, at Mem) { VMOVDQU(rows[row], at) })
	DECQ(count)
	JNZ(LabelRef("square"))
	RET()
}
