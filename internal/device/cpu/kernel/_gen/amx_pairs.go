package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// pairTiles is a kernel.pairKernel for one or two bands of rows, or for two panels side by
// side. Tiles 0 to 3 hold the sums, 4 and 5 the bands' inputs, and 6 and 7 the halves of a panel.
type pairTiles struct{ bands, panels int }

func generatePairTiles() {
	for _, t := range []pairTiles{{1, 1}, {1, 2}, {2, 1}} {
		t.generate()
	}
}

var (
	pairDst, pairX, pairW                     = []reg.GPPhysical{reg.RDI, reg.RBX}, []reg.GPPhysical{reg.RSI, reg.RCX}, []reg.GPPhysical{reg.RDX, reg.RCX}
	pairDstStride, pairXStride, pairStepBytes = reg.R8, reg.R9, reg.R10
)

// eachSum visits the tiles of sums, with their places in dst.
func (t pairTiles) eachSum(visit func(tmm, tileRows)) {
	for band := range t.bands {
		for half := range 2 * t.panels {
			visit(tmm(2*band+half), tileRows{pairDst[band], pairDstStride, half * lineBytes})
		}
	}
}

func (t pairTiles) generate() {
	TEXT(fmt.Sprintf("pairs%dx%dAMX", t.bands, t.panels), NOSPLIT, "func(config *[64]byte, dst *float32, dstStride int, x *float32, xStride int, "+
		"w *byte, stepBytes, panelBytes, runs, groups int, accumulate bool, next uintptr, nextBytes, nextPanelBytes int)")
	Pragma("noescape")
	configureTiles()
	Load(Param("dst"), pairDst[0])
	Load(Param("dstStride"), pairDstStride)
	Load(Param("xStride"), pairXStride)
	Load(Param("stepBytes"), pairStepBytes)
	nextX := GP64() // each panel prefetches four rows of the next two bands
	if t.bands > 1 {
		IMUL3Q(U8(2*amxSide), pairXStride, nextX)
		ADDQ(argument("x"), nextX)
	}

	Label("group")
	Load(Param("x"), pairX[0])
	Load(Param("w"), pairW[0])
	if t.bands > 1 {
		IMUL3Q(U8(amxSide), pairDstStride, pairDst[1])
		ADDQ(pairDst[0], pairDst[1])
		IMUL3Q(U8(amxSide), pairXStride, pairX[1])
		ADDQ(pairX[0], pairX[1])
	}
	if t.panels > 1 {
		ADDQ(pairW[0], Load(Param("panelBytes"), pairW[1]))
	}
	next, runs := Load(Param("next"), GP64()), Load(Param("runs"), GP64())
	CMPB(argument("accumulate"), U8(0))
	JEQ(LabelRef("zero"))
	t.eachSum(tmm.load)
	JMP(LabelRef("run"))
	Label("zero")
	t.eachSum(func(sums tmm, _ tileRows) { sums.zero() })

	Label("run")
	t.prefetch(next)
	if t.bands > 1 {
		third := GP64()
		LEAQ(indexed(nextX, pairXStride, 2), third)
		for _, row := range []reg.Register{nextX, third} {
			PREFETCHT1(Mem{Base: row})
			PREFETCHT1(indexed(row, pairXStride, 1))
		}
		ADDQ(U8(lineBytes), nextX)
	}
	t.multiplyRun()
	DECQ(runs)
	JNE(LabelRef("run"))

	t.eachSum(tmm.store)
	if t.bands > 1 {
		SUBQ(multiple("runs", lineBytes), nextX)
		LEAQ(indexed(nextX, pairXStride, 4), nextX)
	}
	ADDQ(U32(t.panels*2*lineBytes), pairDst[0])
	ADDQ(multiple("panelBytes", t.panels), argument("w"))
	ADDQ(multiple("nextPanelBytes", t.panels), argument("next"))
	DECQ(argument("groups"))
	JNE(LabelRef("group"))
	releaseTiles()
	RET()
}

// prefetch takes nextBytes of each panel, which are a positive multiple of two lines.
func (t pairTiles) prefetch(next reg.Register) {
	end, apart := Load(Param("nextBytes"), GP64()), GP64()
	ADDQ(next, end)
	if t.panels > 1 {
		Load(Param("nextPanelBytes"), apart)
	}
	Label("prefetch")
	for line := range 2 {
		PREFETCHT1(Mem{Base: next, Disp: line * lineBytes})
		if t.panels > 1 {
			PREFETCHT1(indexed(next, apart, 1).Offset(line * lineBytes))
		}
	}
	ADDQ(U32(2*lineBytes), next)
	CMPQ(next, end)
	JCS(LabelRef("prefetch"))
}

func (t pairTiles) multiplyRun() {
	const inputs, weights = tmm(4), tmm(6)
	for band := range t.bands {
		inputs := inputs + tmm(band)
		inputs.load(tileRows{pairX[band], pairXStride, 0})
		ADDQ(U8(lineBytes), pairX[band])
		for half := range 2 * t.panels {
			weights := weights + tmm(half%2)
			if band == 0 {
				weights.loadOnce(tileRows{pairW[half/2], pairStepBytes, half % 2 * lineBytes})
			}
			tmm(2*band+half).addPairProducts(inputs, weights)
		}
	}
	for _, w := range pairW[:t.panels] {
		LEAQ(indexed(w, pairStepBytes, 8), w)
		LEAQ(indexed(w, pairStepBytes, 8), w)
	}
}
