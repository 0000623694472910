package main

const squareSide = 8

// squares is the registers that walk one side of a transposition. Strides count 16-bit values.
type squares struct {
	*function
	at, pair, odd, next register
}

func (f *function) squares(side string) squares {
	return squares{f, f.parameter(side), f.parameter(side + "Pair"), f.parameter(side + "Odd"), f.parameter(side + "Next")}
}

// eachRow visits the eight rows of a square, and moves on to the next square.
func (s squares) eachRow(visit func(row int, at string)) {
	at, second := s.at, s.register()
	for row := 0; row < squareSide; row += 2 {
		if row > 0 {
			s.op("ADD", s.pair.times(1), at, scratch)
			at = scratch
		}
		visit(row, at.at(0))
		s.op("ADD", s.odd.times(1), at, second)
		visit(row+1, second.at(0))
	}
	s.op("ADD", s.next.times(1), s.at)
}

func (o *output) transpose() {
	const signature = "func(dst, src *uint16, dstPair, dstOdd, dstNext, srcPair, srcOdd, srcNext, count int)"
	o.function("transposeNEON", signature, func(f *function) {
		dst, src, count := f.squares("dst"), f.squares("src"), f.parameter("count")
		rows, spare := f.vectors(squareSide), f.vectors(squareSide)
		f.label("square")
		src.eachRow(func(row int, at string) { f.op("FMOVQ", at, rows[row].float()) })
		// Each stage swaps the off-diagonal corners of blocks twice as large as the last.
		for stage, lanes := range []string{"H8", "S4", "D2"} {
			for i := range squareSide {
				if j := i | 1<<stage; j != i {
					f.op("VTRN1", rows[j].as(lanes), rows[i].as(lanes), spare[i].as(lanes))
					f.op("VTRN2", rows[j].as(lanes), rows[i].as(lanes), spare[j].as(lanes))
				}
			}
			rows, spare = spare, rows
		}
		dst.eachRow(func(row int, at string) { f.op("FMOVQ", rows[row].float(), at) })
		f.op("SUB", 1, count)
		f.op("CBNZ", count, "square")
	})
}
