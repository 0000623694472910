package kernel

// SquareSide is the rows and the columns of the squares that Transpose turns.
const SquareSide = 8

// Squares is a run of squares of 16-bit values. Row i of square n begins at
// Values[n*Next + i/2*Pair + i%2*Odd], which can follow the column order of a BF16 panel.
type Squares struct {
	Values          []uint16
	Pair, Odd, Next int
}

func (q *Squares) row(square, i int) []uint16 {
	return q.Values[square*q.Next+i/2*q.Pair+i%2*q.Odd:][:SquareSide]
}

// Transpose sets each of the first count squares of dst to the transpose of that of src.
func (s *Set) Transpose(dst, src *Squares, count int) {
	if count < 1 || min(dst.Pair, dst.Odd, dst.Next, src.Pair, src.Odd, src.Next) < 0 {
		panic("kernel: a transposition has no squares, or a negative stride")
	}
	if s.vector.transpose == nil {
		transposePortable(dst, src, count)
		return
	}
	_, _ = dst.row(count-1, SquareSide-1), src.row(count-1, SquareSide-1) // the assembly checks no bounds
	s.vector.transpose(&dst.Values[0], &src.Values[0], dst.Pair, dst.Odd, dst.Next, src.Pair, src.Odd, src.Next, count)
}

func transposePortable(dst, src *Squares, count int) {
	for square := range count {
		var from [SquareSide]*[SquareSide]uint16
		for i := range from {
			from[i] = (*[SquareSide]uint16)(src.row(square, i))
		}
		for i := range SquareSide {
			*(*[SquareSide]uint16)(dst.row(square, i)) = [SquareSide]uint16{
				from[0][i], from[1][i], from[2][i], from[3][i], from[4][i], from[5][i], from[6][i], from[7][i],
			}
		}
	}
}
