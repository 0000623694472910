package cpu

import "baton/internal/device/cpu/kernel"

// scoreStride keeps the rows of a tile of scores in different cache sets.
const scoreStride = spanLength + cacheLine/4

// attender is one thread's part of attention: the arithmetic and its scratch.
type attender struct {
	*attentionJob
	queries       []float32
	scores        []float32     // of one tile of queries over one span
	total, latest []float32     // results of a block: so far, and of one span
	seen          []int         // positions of the span, for each query of the tile
	factors       []float32     // by query, for a merge
	order         []int         // where each output of a head lies in a result
	nextTask      attentionTask // that this thread will probably do
	reader        spanReader
	_             [cacheLine]byte
}

func (a *attender) prepare(j *attentionJob) {
	queries, size := j.tokensPerTask*j.group, j.cache.HeadSize
	a.attentionJob = j
	a.queries = resize(a.queries, queries*size)
	a.total, a.latest = resize(a.total, queries*j.stride), resize(a.latest, queries*j.stride)
	a.factors = resize(a.factors, queries)
	if a.reader.cache == j.cache {
		return
	}
	a.reader = newSpanReader(j.kernels, j.cache)
	a.scores = resize(a.scores, j.kernels.TileRows*scoreStride)
	a.seen, a.order = resize(a.seen, j.kernels.TileRows), resize(a.order, size)
	for i, width := 0, j.kernels.PanelWidth; i < size; i++ {
		// Values read as a BF16 panel give its even outputs first, then its odd ones.
		if a.order[i] = i; !j.cache.int8() {
			a.order[i] = i - i%width + i%width/2 + i%2*width/2
		}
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
	a.reader.open(a.locate(b, span), a.following(b, span), b.tokens*a.group)
	for first, end := a.firstQuery(b, span), b.tokens*a.group; first < end; {
		rows := ceilDiv(end-first, ceilDiv(end-first, a.kernels.TileRows))
		a.attendTile(results[first*a.stride:], first, rows, b.position+1-span*spanLength)
		first += rows
	}
}

// attendTile does so many queries from first on. The block's first token sees that many positions of the span.
func (a *attender) attendTile(results []float32, first, rows, firstSees int) {
	seen := a.seen[:rows]
	for i := range seen {
		seen[i] = min(spanLength, firstSees+(first+i)/a.group)
	}
	a.reader.score(tileOf(a.scores, scoreStride, 0, rows), tileOf(a.queries, a.cache.HeadSize, first, first+rows), seen[rows-1])
	for i, positions := range seen {
		result := results[i*a.stride:][:a.stride]
		result[a.stride-2], result[a.stride-1] = a.kernels.Softmax(a.scores[i*scoreStride:][:positions], &a.reader.scales, a.scale)
	}
	// Later tokens see more. Their chains go on alone, so that no masked
	// position is ever multiplied in.
	done := 0
	for i, positions := range seen {
		if positions > done {
			a.reader.weigh(tileOf(results, a.stride, i, rows), tileOf(a.scores, scoreStride, i, rows), done, positions)
			done = positions
		}
	}
}

func tileOf(values []float32, stride, from, to int) kernel.Tile {
	return kernel.Tile{Values: values[from*stride:], Rows: to - from, Stride: stride}
}

func (a *attender) locate(b *queryBlock, span int) spanRange {
	from := span * spanLength
	return spanRange{blocks: b.blocks, layer: a.layer, head: b.head, from: from, to: min(from+spanLength, b.end())}
}

// following is the span that this thread will probably read after the given one.
func (a *attender) following(b *queryBlock, span int) spanRange {
	if b.split || span+1 == b.spans() {
		return a.locate(&a.blocks[a.nextTask.block], a.nextTask.span)
	}
	return a.locate(b, span+1)
}

// merge folds one span's results into those of the spans before it.
func (a *attender) merge(total, latest []float32, b *queryBlock, span int) {
	outputs, first := a.stride-cacheLine/4, a.firstQuery(b, span)
	total, latest = total[first*a.stride:], latest[first*a.stride:]
	// The side with the smaller maximum is scaled down.
	factors := a.factors[:b.tokens*a.group-first]
	for i := range factors {
		at := (i+1)*a.stride - 2
		factors[i] = min(total[at]-latest[at], latest[at]-total[at])
	}
	a.kernels.ExpSum(factors, factors, 0, a.scale)
	for i, factor := range factors {
		into, from := total[i*a.stride:][:a.stride], latest[i*a.stride:][:a.stride]
		largest, sum := &into[a.stride-2], &into[a.stride-1]
		oldScale, newScale := float32(1), factor
		if spanLargest := from[a.stride-2]; spanLargest > *largest {
			*largest, oldScale, newScale = spanLargest, factor, 1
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
