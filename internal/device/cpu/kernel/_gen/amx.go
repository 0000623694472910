package main

import (
	"encoding/binary"
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Neither avo nor Go's assembler has AMX, so these functions spell its encodings.
// That happens before registers are allocated, so their operands are physical.

// tmm is a tile register.
type tmm byte

// A tile has up to amxSide rows of amxSide words.
const amxSide, amxBytes = 16, amxSide * lineBytes

// The prefixes that VEX implies.
const noPrefix, prefix66, prefixF3, prefixF2 = 0, 1, 2, 3

// vex opens an instruction of the 0F38 map. The registers give their fourth bits.
func vex(prefix, opcode byte, index, base reg.Index, second tmm) []byte {
	return []byte{0xC4, 0xE2 ^ byte(index>>3<<6) ^ byte(base>>3<<5), byte(15-second)<<3 | prefix, opcode}
}

func emit(text string, code []byte, inputs ...Op) {
	Comment(text)
	for len(code) > 0 {
		i := &ir.Instruction{Opcode: "BYTE", Operands: []Op{U8(code[0])}, Inputs: inputs}
		size := 1
		if len(code) >= 4 {
			i.Opcode, i.Operands, size = "LONG", []Op{U32(binary.LittleEndian.Uint32(code))}, 4
		}
		Instruction(i)
		code = code[size:]
	}
}

// configureTiles loads the function's parameter config.
func configureTiles() {
	emit("LDTILECFG (AX)", append(vex(noPrefix, 0x49, 0, 0, 0), 0), Load(Param("config"), reg.RAX))
}

// releaseTiles must end each function, because the goroutine may go on in another thread.
func releaseTiles() { emit("TILERELEASE", append(vex(noPrefix, 0x49, 0, 0, 0), 0xC0)) }

func (t tmm) zero() {
	emit(fmt.Sprintf("TILEZERO T%d", t), append(vex(prefixF2, 0x49, 0, 0, 0), 0xC0|byte(t)<<3))
}

// tileRows is memory whose row i is at base + offset + i*stride.
type tileRows struct {
	base, stride reg.GPPhysical
	offset       int
}

func (t tmm) move(name string, prefix byte, at tileRows) {
	base, stride := at.base.PhysicalIndex(), at.stride.PhysicalIndex()
	code := append(vex(prefix, 0x4B, stride, base, 0), 0x84|byte(t)<<3, byte(stride&7<<3|base&7))
	text := fmt.Sprintf("%s T%d, %d(%s)(%s*1)", name, t, at.offset, at.base.Asm(), at.stride.Asm())
	emit(text, binary.LittleEndian.AppendUint32(code, uint32(at.offset)), at.base, at.stride)
}

func (t tmm) load(at tileRows)  { t.move("TILELOADD", prefixF2, at) }
func (t tmm) store(at tileRows) { t.move("TILESTORED", prefixF3, at) }

// loadOnce hints that the rows need not stay in the L1 cache.
func (t tmm) loadOnce(at tileRows) { t.move("TILELOADDT1", prefix66, at) }

func (t tmm) dot(name string, prefix, opcode byte, x, w tmm) {
	emit(fmt.Sprintf("%s T%d, T%d, T%d", name, t, x, w), append(vex(prefix, opcode, 0, 0, w), 0xC0|byte(t)<<3|byte(x)))
}

func (t tmm) addPairProducts(x, w tmm) { t.dot("TDPBF16PS", prefixF3, 0x5C, x, w) }
func (t tmm) addByteProducts(x, w tmm) { t.dot("TDPBSSD", prefixF2, 0x5E, x, w) }
