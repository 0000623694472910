// Kernelgen writes the assembly of package kernel. One description of each
// kernel serves every vector width. It is a module of its own so that Baton
// does not depend on avo.
package main

import (
	"fmt"
	"math"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// isa is a vector instruction set.
type isa struct {
	name     string // ends each function's name
	lanes    int    // float32 values in a register
	tileRows int
}

func (s isa) is512() bool { return s.lanes == 16 }
func (s isa) bytes() int  { return 4 * s.lanes }

func main() {
	for _, s := range []isa{{"AVX2", 8, 6}, {"AVX512", 16, 8}} {
		for rows := 1; rows <= s.tileRows; rows++ {
			tile{s, rows, 1}.generate()
		}
		for rows := 1; rows <= 3; rows++ {
			tile{s, rows, 2}.generate()
		}
		s.generateVectorKernels()
	}
	tile{avx2, 1, 4}.generate()
	generateCodedTiles()
	generateTranspose()
	generatePairTiles()
	generateQuantKernels()
	generateConstants()
	Generate()
}

func (s isa) function(name, signature string) {
	TEXT(name+s.name, NOSPLIT, signature)
	Pragma("noescape")
}

func finish() {
	VZEROUPPER()
	RET()
}

func (s isa) newVector() reg.VecVirtual {
	if s.is512() {
		return ZMM()
	}
	return YMM()
}

func (s isa) zero(v Op) {
	if s.is512() {
		VPXORD(v, v, v)
	} else {
		VPXOR(v, v, v)
	}
}

func (s isa) and(a, b, dst Op) {
	if s.is512() {
		VPANDD(a, b, dst)
	} else {
		VPAND(a, b, dst)
	}
}

// constants are the words of one table. It opens with eight set words and eight
// clear ones, so that a window on it masks the first lanes of an AVX2 register.
var constants = append(slices.Repeat([]uint32{math.MaxUint32}, 8), make([]uint32, 8)...)

func constantsAt(word int) Mem { return NewDataAddr(NewStaticSymbol("constants"), 4*word) }

func constantBits(bits uint32) Mem {
	if !slices.Contains(constants, bits) {
		constants = append(constants, bits)
	}
	return constantsAt(slices.Index(constants, bits))
}

func generateConstants() {
	GLOBL("constants", RODATA|NOPTR)
	for i, bits := range constants {
		DATA(4*i, U32(bits))
	}
}

// argument is where a parameter lies in the caller's frame.
func argument(name string) Mem {
	basic, err := Param(name).Resolve()
	if err != nil {
		panic(fmt.Sprintf("parameter %s: %v", name, err))
	}
	return basic.Addr
}
