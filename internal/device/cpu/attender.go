package cpu

import "baton/internal/device/cpu/kernel"

// scoreStride keeps the rows of a tile of scores in different cache sets.
const scoreStride = spanLength + cacheLine/4

// attender is one thread's part of attention: the arithmetic and its scratch.
type attender struct {
	*attentionJob
	queries       []float32
	scores        []float32 // of one tile of queries over one span
	total, latest []float32 // results of a block: so far, and of one span
	keys, values  []uint16  // a gathered span
	order         []int     // where each output of a head lies in a result
	runs          []run     // of the span at hand
	runLength     int
	nextKeys      []byte        // to prefetch at the end of the span
	nextTask      attentionTask // that this thread will probably do
	_             [cacheLine]byte
}

// run is consecutive positions of a span that are also consecutive in memory.
type run struct {
	keys, values []byte
}

func (a *attender) prepare(j *attentionJob) {
	queries, size := j.tokensPerTask()*j.group, j.cache.HeadSize
	if a.attentionJob == j && len(a.queries) == queries*size && len(a.total) == queries*j.stride && len(a.keys) == spanLength*size {
		return
	}
	a.attentionJob = j
	a.queries = resize(a.queries, queries*size)
	a.scores = resize(a.scores, j.kernels.TileRows*scoreStride)
	a.total, a.latest = resize(a.total, queries*j.stride), resize(a.latest, queries*j.stride)
	a.keys, a.values = resize(a.keys, spanLength*size), resize(a.values, spanLength*size+j.kernels.PanelWidth)
	a.runs = resize(a.runs, spanLength/j.kernels.PanelWidth)
	// Values read as a BF16 panel give its even outputs first, then its odd ones.
	a.order = resize(a.order, size)
	for i, width := 0, j.kernels.PanelWidth; i < size; i++ {
		a.order[i] = i - i%width + i%width/2 + i%2*width/2
	}
}

func (a *attender) loadQueries(b *queryBlock) {
	width := a.group * a.cache.HeadSize
	for token := range b.tokens {
		copy(a.queries[token*width:], a.q.row(b.row + token)[b.head*width:][:width])
	}
}

// firstQuery is the first query of a block that sees any of a span.
func (a *attender) firstQuery(b *queryBlock, span int) int {
	return max(0, span*spanLength-b.position) * a.group
}

// attendSpan writes, for each query that sees the span, its result over that span alone.
func (a *attender) attendSpan(results []float32, b *queryBlock, span int) {
	from := span * spanLength
	a.findRuns(b, from, min(from+spanLength, b.end()))
	a.findNextKeys(b, span)
	seenBy := func(query int) int { return min(spanLength, b.position+query/a.group+1-from) }
	for first, end := a.firstQuery(b, span), b.tokens*a.group; first < end; {
		rows := ceilDiv(end-first, ceilDiv(end-first, a.kernels.TileRows))
		tile := results[first*a.stride:]
		a.score(first, rows, seenBy(first+rows-1))
		for i := range rows {
			scores := a.scores[i*scoreStride:][:seenBy(first+i)]
			largest := a.kernels.Max(scores)
			tile[(i+1)*a.stride-2] = largest
			tile[(i+1)*a.stride-1] = a.kernels.ExpSum(scores, scores, largest, a.scale)
		}
		// Later tokens see more. Their chains go on alone, so that no masked
		// position is ever multiplied in.
		for i, done := 0, 0; i < rows; i++ {
			if seen := seenBy(first + i); seen > done {
				a.weigh(tile, i, rows, done, seen)
				done = seen
			}
		}
		first += rows
	}
}

// findRuns reads blocks in place, unless they are narrower than a panel or so
// many queries read them that one long run repays the copy.
func (a *attender) findRuns(b *queryBlock, from, to int) {
	a.runs, a.runLength = a.runs[:0], min(a.cache.TokensPerBlock, spanLength)
	if a.runLength < a.kernels.PanelWidth || a.runLength < spanLength && b.tokens*a.group > fewQueries {
		a.gather(b, from, to)
		a.runs, a.runLength = append(a.runs, run{kernel.View[byte](a.keys), kernel.View[byte](a.values)}), spanLength
		return
	}
	for position := from; position < to; position += a.runLength {
		a.runs = append(a.runs, a.runAt(b, position))
	}
}

func (a *attender) runAt(b *queryBlock, position int) run {
	keys, values := a.cache.head(b.blocks, a.layer, b.head, position)
	skip := position & (a.cache.TokensPerBlock - 1) * a.cache.HeadSize
	return run{kernel.View[byte](keys[skip:]), kernel.View[byte](values[skip:])}
}

func (a *attender) findNextKeys(b *queryBlock, span int) {
	if span++; b.split || span == b.spans() {
		b, span = &a.blocks[a.nextTask.block], a.nextTask.span
	}
	a.nextKeys = a.runAt(b, span*spanLength).keys
}

// ahead is what to prefetch while reading piece i of a span, whose pieces are
// each run's keys and then each run's values.
func (a *attender) ahead(i int) []byte {
	switch i++; {
	case i < len(a.runs):
		return a.runs[i].keys
	case i < 2*len(a.runs):
		return a.runs[i-len(a.runs)].values
	default:
		return a.nextKeys
	}
}

func (a *attender) gather(b *queryBlock, from, to int) {
	c, width := a.cache, a.kernels.PanelWidth
	size := c.TokensPerBlock * c.HeadSize
	for position := from; position < to; position += c.TokensPerBlock {
		keys, values := c.head(b.blocks, a.layer, b.head, position)
		at := (position - from) * c.HeadSize
		copy(a.values[at:], values[:size])
		if c.TokensPerBlock >= width {
			copy(a.keys[at:], keys[:size])
			continue
		}
		column := position & (width - 1)
		panel := a.keys[at-column*c.HeadSize:]
		for i := range c.TokensPerBlock {
			copyStrided(panel[a.kernels.ColumnOffset(kernel.BF16, column+i):], width, keys[i:], c.TokensPerBlock, c.HeadSize)
		}
	}
}

// score multiplies a tile of queries by the first keys of a span. The rest of
// the last panel gets scores from stale keys, which nothing reads.
func (a *attender) score(first, rows, positions int) {
	size, width, runLength := a.cache.HeadSize, a.kernels.PanelWidth, a.runLength
	p := kernel.Product{
		Rows: rows, Steps: size, X: a.queries[first*size:], XStride: size, DstStride: scoreStride,
		Format: kernel.BF16, StepBytes: 2 * width, PanelBytes: 2 * width * size, NextPanelBytes: 2 * width * size,
	}
	for i, from := 0, 0; from < positions; i, from = i+1, from+runLength {
		p.Panels = ceilDiv(min(runLength, positions-from), width)
		p.Dst, p.W, p.Next = a.scores[from:], a.runs[i].keys, a.ahead(i)
		a.kernels.Multiply(&p)
	}
}

// weigh adds positions [from, to) of a span's values to rows [row, rows) of a
// tile. Values are read as BF16 panels, which shuffles the outputs; finish undoes that.
func (a *attender) weigh(tile []float32, row, rows, from, to int) {
	size, width, runLength := a.cache.HeadSize, a.kernels.PanelWidth, a.runLength
	p := kernel.Product{
		Rows: rows - row, Panels: ceilDiv(size, width), Dst: tile[row*a.stride:], DstStride: a.stride, XStride: scoreStride,
		Format: kernel.BF16, StepBytes: 2 * size, PanelBytes: 2 * width, NextPanelBytes: 2 * width * runLength,
	}
	for i := from / runLength; from < to; i, from = i+1, from+p.Steps {
		p.Steps = min(to, (i+1)*runLength) - from
		p.X, p.W, p.Next = a.scores[row*scoreStride+from:], a.runs[i].values[(from-i*runLength)*p.StepBytes:], a.ahead(len(a.runs)+i)
		p.Accumulate = from > 0
		a.kernels.Multiply(&p)
	}
}

// merge folds one span's results into those of the spans before it.
func (a *attender) merge(total, latest []float32, b *queryBlock, span int) {
	outputs := a.stride - cacheLine/4
	for query := a.firstQuery(b, span); query < b.tokens*a.group; query++ {
		into, from := total[query*a.stride:][:a.stride], latest[query*a.stride:][:a.stride]
		largest, sum := &into[a.stride-2], &into[a.stride-1]
		oldScale, newScale := float32(1), float32(1)
		if spanLargest := from[a.stride-2]; spanLargest > *largest {
			oldScale = kernel.Exp(float32((*largest - spanLargest) * a.scale))
			*largest = spanLargest
		} else {
			newScale = kernel.Exp(float32((spanLargest - *largest) * a.scale))
		}
		*sum = float32(*sum*oldScale) + float32(from[a.stride-1]*newScale)
		a.kernels.Blend(into[:outputs], from[:outputs], oldScale, newScale)
	}
}

func (a *attender) mergePartials(b *queryBlock) {
	total := a.partial(b, 0)
	for span := 1; span < b.spans(); span++ {
		a.merge(total, a.partial(b, span), b, span)
	}
	a.finish(total, b)
}

// finish divides by the softmax's sum, and puts the outputs in order.
func (a *attender) finish(total []float32, b *queryBlock) {
	size := a.cache.HeadSize
	for token := range b.tokens {
		dst := a.dst.row(b.row + token)[b.head*a.group*size:]
		for range a.group {
			unshuffle(dst[:size], total, a.order, 1/total[a.stride-1])
			dst, total = dst[size:], total[a.stride:]
		}
	}
}

// unshuffle is not inlined, so that its loop has the registers to itself.
//
//go:noinline
func unshuffle(dst, src []float32, order []int, scale float32) {
	for i, from := range order[:len(dst)] {
		dst[i] = src[from] * scale
	}
}
