package main

import "fmt"

// register is a general register.
type register int

func (r register) String() string { return fmt.Sprintf("R%d", int(r)) }

// at addresses the memory so many bytes after the register.
func (r register) at(bytes int) string {
	if bytes == 0 {
		return fmt.Sprintf("(%s)", r)
	}
	return fmt.Sprintf("%d(%s)", bytes, r)
}

// plus addresses the memory at the sum of two registers.
func (r register) plus(index register) string { return r.at(0) + index.at(0) }

// times is the register shifted left, as an operand of ADD or SUB.
func (r register) times(shift int) string { return fmt.Sprintf("%s<<%d", r, shift) }

// vector is a vector register. It prints as four 32-bit lanes.
type vector int

const vectorBytes = 16

func (v vector) String() string { return v.as("S4") }

func (v vector) as(arrangement string) string { return fmt.Sprintf("V%d.%s", int(v), arrangement) }

func (v vector) bytes() string { return v.as("B16") }

func (v vector) lane(i int) string { return v.as(fmt.Sprintf("S[%d]", i)) }

// float names the register for loads, stores and scalar arithmetic.
func (v vector) float() string { return fmt.Sprintf("F%d", int(v)) }

func pair(a, b vector) string { return fmt.Sprintf("(%s, %s)", a.float(), b.float()) }

// bitwise emits an instruction that Go's assembler takes on bytes only.
func (f *function) bitwise(opcode string, vectors ...vector) {
	operands := make([]any, len(vectors))
	for i, v := range vectors {
		operands[i] = v.bytes()
	}
	f.op(opcode, operands...)
}

func (f *function) zero(v vector) { f.op("VMOVI", 0, v.bytes()) }

// copyOf is a temporary vector with the value of v.
func (f *function) copyOf(v vector) vector {
	c := f.vector()
	f.bitwise("VMOV", v, c)
	return c
}

// word emits an instruction that Go's assembler lacks. The comment is in Arm's
// syntax, so that another assembler can check the encoding.
func (f *function) word(encoding uint32, format string, operands ...any) {
	f.op("WORD", fmt.Sprintf("$%#08x // ", encoding)+fmt.Sprintf(format, operands...))
}

// byLane encodes an instruction whose last operand is one 32-bit lane.
func byLane(opcode uint32, dst, a, b vector, lane int) uint32 {
	return opcode | uint32(lane&1)<<21 | uint32(b)<<16 | uint32(lane>>1)<<11 | uint32(a)<<5 | uint32(dst)
}

// multiplyAddLane computes sum += a * b[lane], fused.
func (f *function) multiplyAddLane(sum, a, b vector, lane int) {
	f.word(byLane(0x4f801000, sum, a, b, lane), "fmla v%d.4s, v%d.4s, v%d.s[%d]", sum, a, b, lane)
}

// multiplyLane computes dst = a * b[lane].
func (f *function) multiplyLane(dst, a, b vector, lane int) {
	f.word(byLane(0x4f809000, dst, a, b, lane), "fmul v%d.4s, v%d.4s, v%d.s[%d]", dst, a, b, lane)
}

// dotLane adds to each lane of sum the dot product of the signed bytes of that lane of a, and of b[lane].
func (f *function) dotLane(sum, a, b vector, lane int) {
	f.word(byLane(0x4f80e000, sum, a, b, lane), "sdot v%d.4s, v%d.16b, v%d.4b[%d]", sum, a, b, lane)
}

// roundToInteger converts to the nearest int32, ties to even.
func (f *function) roundToInteger(v vector) {
	f.word(0x4e21a800|uint32(v)<<5|uint32(v), "fcvtns v%d.4s, v%d.4s", v, v)
}
