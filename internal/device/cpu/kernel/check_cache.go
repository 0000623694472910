package kernel

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// checkCache is Check for the kernels that read the KV cache.
func (s *Set) checkCache(random *rand.Rand) error {
	for _, span := range []Span{
		{HeadSize: 32, PageLength: 32, TileWidth: 16},
		{HeadSize: 48, PageLength: 16, TileWidth: 16},
		{HeadSize: 32, PageLength: 32, TileWidth: 16, Int8: true},
		{HeadSize: 48, PageLength: 16, TileWidth: 16, Int8: true},
		{HeadSize: 32, PageLength: 32, TileWidth: 32, Int8: true},
	} {
		if !s.ReadsPages(&span) {
			continue
		}
		span.fill(random)
		for rows := 1; rows <= pageRows+1; rows++ {
			if err := s.checkSpan(random, &span, rows); err != nil {
				return err
			}
		}
	}
	integers := View[byte](randomValues(random, 9))
	got, want := make([]float32, len(integers)), make([]float32, len(integers))
	s.WidenInt8(got, integers)
	Portable.WidenInt8(want, integers)
	return cmp.Or(compare("WidenInt8", got, want), s.checkSoftmax(random))
}

func (s *Set) checkSoftmax(random *rand.Rand) error {
	const count = 3 * softmaxRound
	scores := randomValues(random, count)
	scores[1], scores[2] = -1e4, float32(math.NaN())
	for _, scales := range []Scales{{}, {Keys: slices.Repeat([]float32{1, 2, 0.5}, softmaxRound), Values: randomValues(random, count)}} {
		run := func(s *Set) []float32 {
			weights := slices.Clone(scores)
			largest, sum := s.Softmax(weights, &scales, 1.5)
			return append(weights, largest, sum)
		}
		if err := compare("Softmax", run(s), run(Portable)); err != nil {
			return err
		}
	}
	return nil
}

// fill gives a span three pages of small integers, in reverse order, so that every sum is exact.
func (span *Span) fill(random *rand.Rand) {
	size := span.PageLength * span.HeadSize * span.valueBytes()
	span.Count, span.Cache = 3, make([]byte, 6*size)
	for i := range 6 * size / span.valueBytes() {
		if number := random.IntN(255) - 127; span.Int8 {
			span.Cache[i] = byte(number & 0xff)
		} else {
			View[uint16](span.Cache)[i] = ToBF16(float32(number))
		}
	}
	for page := range 6 {
		span.Pages = append(span.Pages, Page{(5 - page) * size})
	}
}

// number is a column of the step that begins so many numbers into a page.
func (span *Span) number(page, step, column int) float32 {
	numbers := span.Cache[span.Pages[page][0]:]
	if span.Int8 {
		return float32(int8(numbers[step+column]))
	}
	return FromBF16(View[uint16](numbers)[step+column&-pagePanel+Portable.ColumnOffset(BF16, column%pagePanel)])
}

func (s *Set) checkSpan(random *rand.Rand, span *Span, rows int) error {
	size, positions := span.HeadSize, span.Count*span.PageLength
	tile := func(stride int) Tile { return Tile{make([]float32, rows*stride), rows, stride} }
	x, scores, outputs := Tile{randomValues(random, rows*positions), rows, positions}, tile(positions), tile(size)
	wantScores, wantOutputs := tile(positions).Values, tile(size).Values
	for position := range positions {
		page, inPage := position/span.PageLength, position%span.PageLength
		inTile := inPage % span.TileWidth
		for i := range size {
			key := span.number(page, (inPage-inTile)*size+i*span.TileWidth, inTile)
			value := span.number(span.Count+page, inPage*size, i)
			for row := range rows {
				wantScores[row*positions+position] += x.Values[row*positions+i] * key
				wantOutputs[row*size+i] += x.Values[row*positions+position] * value
			}
		}
	}
	s.ScorePages(scores, x, span, positions)
	s.WeighPages(outputs, x, span, 0, 7)
	s.WeighPages(outputs, x, span, 7, positions)
	what := fmt.Sprintf(" (int8 %t, %d rows, heads of %d)", span.Int8, rows, size)
	return cmp.Or(compare("ScorePages"+what, scores.Values, wantScores), compare("WeighPages"+what, outputs.Values, wantOutputs))
}
