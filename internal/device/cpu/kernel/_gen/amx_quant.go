package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The tile unit sums one group's codes for a band of rows, and vectors scale the sums
// into the chains. Values pass between the two through memory, slowly, so each group
// goes through four stages, a turn apart, and has a slot of a ring meanwhile.
const (
	bandStages = 4

	slotCodes  = 0
	slotScales = slotCodes + 2*halfQuads*lineBytes
	slotSums   = slotScales + 2*lineBytes
	slotBytes  = slotSums + amxBytes
)

// bandLoop is a kernel.bandKernel. Tiles 0 to 3 take turns for sums, 4 and 5 for inputs, and 6 and 7 for weights.
type bandLoop struct {
	vnniLoop
	chains                   [amxSide]vector
	turn, rowsLeft           reg.Register
	scaledX, groupStep, next reg.Register
}

var bandRing, bandLine, bandX, bandXStride = reg.RDI, reg.R8, reg.RSI, reg.R9

func (q quant) generateAMX() {
	TEXT("bands"+q.name+"AMX", 0, "func(config *[64]byte, dst *float32, dstStride int, x *byte, rows int, w *byte, groups, panels, panelBytes, nextStep int, accumulate bool)")
	Pragma("noescape")
	l := bandLoop{
		vnniLoop: vnniLoop{quantLoop{quant: q, set: vnni, block: GP64(), group: GP64()}, vnni.broadcast(constantBits(0x0f0f0f0f))},
		turn:     GP64(), rowsLeft: GP64(), scaledX: GP64(), groupStep: multiple("rows", inputBytes), next: GP64(),
	}
	configureTiles()
	LEAQ(AllocLocal(bandStages*slotBytes+lineBytes).Offset(lineBytes-1), bandRing)
	ANDQ(I8(-lineBytes), bandRing)
	MOVQ(U32(lineBytes), bandLine)
	MOVQ(U32(inputBytes), bandXStride)

	Label("panel")
	Load(Param("rows"), l.rowsLeft)
	ADDQ(argument("panelBytes"), Load(Param("w"), l.next))
	Label("band")
	l.band()
	SUBQ(U8(amxSide), l.rowsLeft)
	JGT(LabelRef("band"))
	ADDQ(U8(lineBytes), argument("dst"))
	ADDQ(multiple("panelBytes", 1), argument("w"))
	DECQ(argument("panels"))
	JNE(LabelRef("panel"))
	releaseTiles()
	finish()
}

// firstRow moves a parameter to the band's first row.
func (l *bandLoop) firstRow(name string, stride Op) reg.Register {
	at := Load(Param("rows"), GP64())
	SUBQ(l.rowsLeft, at)
	IMULQ(stride, at)
	ADDQ(argument(name), at)
	return at
}

// eachOutput visits the rows that the band really has. The other chains run on stray inputs.
func (l *bandLoop) eachOutput(done string, visit func(chain vector, dst Mem)) {
	dst := Mem{Base: l.firstRow("dst", argument("dstStride"))}
	for row, chain := range l.chains {
		CMPQ(l.rowsLeft, U8(row))
		JLE(LabelRef(done))
		visit(chain, dst)
		ADDQ(argument("dstStride"), dst.Base)
	}
	Label(done)
	NOP()
}

func (l *bandLoop) band() {
	for row := range l.chains {
		l.chains[row] = ZMM()
		vnni.zero(l.chains[row])
	}
	CMPB(argument("accumulate"), U8(0))
	JEQ(LabelRef("loaded"))
	l.eachOutput("loaded", func(chain vector, dst Mem) { VMOVUPS(dst, chain) })
	MOVQ(l.firstRow("x", bandXStride), bandX)
	MOVQ(bandX, l.scaledX)
	Load(Param("w"), l.group)
	XORQ(l.turn, l.turn)
	Label("turn")
	for turn := range bandStages {
		for stage, run := range []func(slot int){l.unpack, l.multiply, l.store, l.scale} {
			skip, group := fmt.Sprintf("turn%dstage%d", turn, stage), GP64()
			LEAQ(Mem{Base: l.turn, Disp: -stage}, group)
			CMPQ(group, argument("groups"))
			if stage == bandStages-1 {
				JEQ(LabelRef("summed"))
			}
			JCC(LabelRef(skip))
			run((turn + bandStages - stage) % bandStages)
			Label(skip)
		}
		INCQ(l.turn)
	}
	JMP(LabelRef("turn"))
	Label("summed")
	l.eachOutput("stored", func(chain vector, dst Mem) { VMOVUPS(chain, dst) })
}

func inSlot(slot, offset int) Mem { return Mem{Base: bandRing, Disp: slot*slotBytes + offset} }

func (l *bandLoop) unpack(slot int) {
	if l.groups == 1 || slot == 0 {
		if l.groups > 1 {
			TESTQ(U32(l.groups-1), l.turn)
			JNE(LabelRef("within"))
		}
		MOVQ(l.group, l.block)
		ADDQ(U8(l.headerBytes()), l.group)
		if l.groups > 1 {
			Label("within")
		}
	}
	for range l.bits + 1 {
		PREFETCHT1(Mem{Base: l.next})
		ADDQ(argument("nextStep"), l.next)
	}
	for half, quads := range l.codes() {
		for i, quad := range quads {
			VMOVAPS(quad, inSlot(slot, slotCodes+(half*halfQuads+i)*lineBytes))
		}
	}
	scale, minimum := l.scales(0, 0)
	VMOVAPS(scale, inSlot(slot, slotScales))
	if l.minimum {
		VMOVAPS(minimum, inSlot(slot, slotScales+lineBytes))
	}
	ADDQ(U32(l.groupBytes()), l.group)
}

func (l *bandLoop) multiply(slot int) {
	sums, inputs, weights := tmm(slot), tmm(4+slot%2), tmm(6+slot%2)
	sums.zero()
	inputs.load(tileRows{bandX, bandXStride, inputCodes})
	weights.load(tileRows{bandRing, bandLine, slot*slotBytes + slotCodes})
	sums.addByteProducts(inputs, weights)
	ADDQ(l.groupStep, bandX)
}

func (l *bandLoop) store(slot int) {
	tmm(slot).store(tileRows{bandRing, bandLine, slot*slotBytes + slotSums})
}

func (l *bandLoop) scale(slot int) {
	scale, minimum := ZMM(), ZMM()
	VMOVAPS(inSlot(slot, slotScales), scale)
	if l.minimum {
		VMOVAPS(inSlot(slot, slotScales+lineBytes), minimum)
	}
	for row, chain := range l.chains {
		x, sum := Mem{Base: l.scaledX, Disp: row * inputBytes}, ZMM()
		VCVTDQ2PS(inSlot(slot, slotSums+row*lineBytes), sum)
		if l.minimum || l.bits == 8 {
			VMULPS_BCST(x.Offset(inputScale), sum, sum)
		} else {
			VFMADD213PS_BCST(x.Offset(inputSum), vnni.broadcast(x.Offset(inputScale)), sum)
		}
		VFMADD231PS(sum, scale, chain)
		if l.minimum {
			VFMADD231PS_BCST(x.Offset(inputSum), minimum, chain)
		}
	}
	ADDQ(l.groupStep, l.scaledX)
}
