package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type vector = reg.VecVirtual

// Predicates of VCMPPS. Both are false for NaN.
const (
	atLeast = 0x1d
	ordered = 0x07
)

// window is one register's worth of the slices that a kernel sweeps. The last
// one is masked, and runs the same instructions, so a value's bits do not
// depend on where it falls.
type window struct {
	isa
	index reg.Register // in values
	slot  int          // within an unrolled round
	mask  reg.Register // nil unless the window is partial
}

// sweep runs body over as many values as the named slice has: unroll windows in
// a round while they last, then single ones, then a partial one.
func (s isa) sweep(slice string, unroll int, body func(w window)) {
	left, index := Load(Param(slice).Len(), GP64()), GP64()
	XORQ(index, index)
	rounds := func(name string, windows int) {
		JMP(LabelRef(name + "_test"))
		Label(name)
		for slot := range windows {
			body(window{isa: s, index: index, slot: slot})
		}
		ADDQ(U8(windows*s.lanes), index)
		SUBQ(U8(windows*s.lanes), left)
		Label(name + "_test")
		CMPQ(left, U8(windows*s.lanes))
		JGE(LabelRef(name))
	}
	if unroll > 1 {
		rounds("unrolled", unroll)
	}
	rounds("single", 1)
	TESTQ(left, left)
	JEQ(LabelRef("done"))
	body(window{isa: s, index: index, mask: s.firstLanes(left)})
	Label("done")
}

// firstLanes makes a mask, and destroys count.
func (s isa) firstLanes(count reg.Register) reg.Register {
	scratch := GP64()
	if s.is512() {
		mask := K()
		XORQ(scratch, scratch)
		BTSQ(count, scratch)
		DECQ(scratch)
		KMOVW(scratch.As32(), mask)
		return mask
	}
	mask := s.newVector()
	LEAQ(constantsAt(8), scratch)
	NEGQ(count)
	VMOVUPS(Mem{Base: scratch, Index: count, Scale: 4}, mask)
	return mask
}

func (w window) at(base reg.Register) Mem {
	return Mem{Base: base, Index: w.index, Scale: 4, Disp: w.slot * w.bytes()}
}

func (w window) load(base reg.Register) vector {
	v := w.newVector()
	switch {
	case w.mask == nil:
		VMOVUPS(w.at(base), v)
	case w.is512():
		VMOVUPS_Z(w.at(base), w.mask, v)
	default:
		VMASKMOVPS(w.at(base), w.mask, v)
	}
	return v
}

func (w window) store(v vector, base reg.Register) {
	switch {
	case w.mask == nil:
		VMOVUPS(v, w.at(base))
	case w.is512():
		VMOVUPS(v, w.mask, w.at(base))
	default:
		VMASKMOVPS(v, w.mask, w.at(base))
	}
}

// reduce folds each window's terms into the function's result. Each slot of a
// round has its own accumulator, so the order depends on the length alone.
// combine must prefer its first operand to a NaN in its second, as VMAXPS does.
func (s isa) reduce(slice string, unroll int, combine func(...Op), identity float32, terms func(w window) vector) {
	totals := make([]vector, unroll)
	for i := range totals {
		totals[i] = s.splat(identity)
	}
	s.sweep(slice, unroll, func(w window) {
		v := terms(w)
		if w.mask != nil {
			s.keepOr(w.mask, v, s.splat(identity))
		}
		combine(totals[w.slot], v, totals[w.slot])
	})
	total := totals[0]
	for _, other := range totals[1:] {
		combine(other, total, total)
	}
	upper := s.newVector()
	if s.is512() {
		VEXTRACTF64X4(U8(1), total, upper.AsY())
		combine(upper.AsY(), total.AsY(), total.AsY())
	}
	VEXTRACTF128(U8(1), total.AsY(), upper.AsX())
	combine(upper.AsX(), total.AsX(), total.AsX())
	VMOVHLPS(total.AsX(), total.AsX(), upper.AsX())
	combine(upper.AsX(), total.AsX(), total.AsX())
	VMOVSHDUP(total.AsX(), upper.AsX())
	combine(upper.AsX(), total.AsX(), total.AsX())
	result, _ := ReturnIndex(0).Resolve()
	VMOVSS(total.AsX(), result.Addr)
}

func (s isa) broadcast(at Mem) vector {
	v := s.newVector()
	VBROADCASTSS(at, v)
	return v
}

func (s isa) splat(value float32) vector { return s.broadcast(constantBits(math.Float32bits(value))) }

// compare is the mask of lanes in which a relates to b as the predicate says.
func (s isa) compare(a vector, predicate uint8, b vector) reg.Register {
	var mask reg.Register = s.newVector()
	if s.is512() {
		mask = K()
	}
	VCMPPS(U8(predicate), b, a, mask)
	return mask
}

// keep zeroes the lanes of v outside the mask.
func (s isa) keep(mask reg.Register, v vector) {
	if s.is512() {
		VMOVAPS_Z(v, mask, v)
	} else {
		VANDPS(mask, v, v)
	}
}

// keepOr takes the lanes of v outside the mask from other.
func (s isa) keepOr(mask reg.Register, v, other vector) {
	if s.is512() {
		VBLENDMPS(v, other, mask, v)
	} else {
		VBLENDVPS(mask, v, other, v)
	}
}

func base(slice string) reg.Register { return Load(Param(slice).Base(), GP64()) }
