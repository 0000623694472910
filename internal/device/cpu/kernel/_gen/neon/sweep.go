package main

// window is one vector's worth of the slices that a kernel sweeps, or one value
// of their tail in every lane. Both run the same instructions, so a value's
// bits do not depend on where it falls.
type window struct {
	*function
	slot     int // within an unrolled round
	oneValue bool
}

// sweep runs body over as many values as the named slice has: unroll windows in
// a round while they last, then single ones, then the values that are left.
// It moves the pointers along.
func (f *function) sweep(slice string, pointers []register, unroll int, body func(w window)) {
	left := f.parameter(slice + "_len")
	rounds := func(name string, windows, values int) {
		f.op("B", name+"_test")
		f.label(name)
		for slot := range windows {
			f.scope(func() { body(window{function: f, slot: slot, oneValue: values == 1}) })
		}
		for _, pointer := range pointers {
			f.op("ADD", 4*values, pointer)
		}
		f.op("SUB", values, left)
		f.label(name + "_test")
		f.op("CMP", values, left)
		f.op("BGE", name)
	}
	if unroll > 1 {
		rounds("unrolled", unroll, 4*unroll)
	}
	rounds("single", 1, 4)
	rounds("tail", 1, 1)
}

// slices loads the addresses of slice parameters.
func (f *function) slices(names ...string) []register {
	pointers := make([]register, len(names))
	for i, name := range names {
		pointers[i] = f.parameter(name + "_base")
	}
	return pointers
}

func (w window) load(from register) vector {
	v := w.vector()
	if w.oneValue {
		w.op("VLD1R", from.at(0), "["+v.String()+"]")
	} else {
		w.op("FMOVQ", from.at(w.slot*vectorBytes), v.float())
	}
	return v
}

func (w window) store(v vector, to register) {
	if w.oneValue {
		w.op("FMOVS", v.float(), to.at(0))
	} else {
		w.op("FMOVQ", v.float(), to.at(w.slot*vectorBytes))
	}
}

// reduction is a way to fold values. combine must not depend on the order of its two.
type reduction struct {
	identity float32
	combine  func(f *function, v, total vector)
}

// reduce folds each window's terms into the function's result. Each slot of a
// round has its own total, so the order depends on the length alone. Without
// unrolling, identities at the end do not change the result either: the total
// turns to bring each value of the tail its own lane, and fold is blind to turns.
func (f *function) reduce(slice string, pointers []register, unroll int, r reduction, terms func(w window) vector) {
	totals := make([]vector, unroll)
	for i := range totals {
		totals[i] = f.copyOf(f.splat(r.identity))
	}
	f.sweep(slice, pointers, unroll, func(w window) {
		v, total := terms(w), totals[w.slot]
		if w.oneValue {
			f.turn(3, v, f.splat(r.identity), v)
		}
		r.combine(f, v, total)
		if w.oneValue {
			f.turn(1, total, total, total)
		}
	})
	for _, other := range totals[1:] {
		r.combine(f, other, totals[0])
	}
	f.fold(r, totals[0])
	f.op("FMOVS", totals[0].float(), f.argument("ret"))
}

// fold leaves the reduction of v's lanes in each of them.
func (f *function) fold(r reduction, v vector) {
	for _, lanes := range []int{2, 1} {
		f.scope(func() {
			turned := f.vector()
			f.turn(lanes, v, v, turned)
			r.combine(f, turned, v)
		})
	}
}

// turn drops so many lanes from the front of low, and fills up from high.
func (f *function) turn(lanes int, low, high, dst vector) {
	f.op("VEXT", 4*lanes, high.bytes(), low.bytes(), dst.bytes())
}
