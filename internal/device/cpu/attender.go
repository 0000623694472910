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
	if a.reader.cache == j.cache {
		return
	}
	a.reader = newSpanReader(j.kernels, j.cache)
	a.scores = resize(a.scores, j.kernels.TileRows*scoreStride)
	a.order = resize(a.order, size)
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
	from, size := span*spanLength, a.cache.HeadSize
	a.reader.open(a.locate(b, span), a.following(b, span), b.tokens*a.group)
	seenBy := func(query int) int { return min(spanLength, b.position+query/a.group+1-from) }
	for first, end := a.firstQuery(b, span), b.tokens*a.group; first < end; {
		rows := ceilDiv(end-first, ceilDiv(end-first, a.kernels.TileRows))
		tile, last := results[first*a.stride:], seenBy(first+rows-1)
		a.reader.score(tileOf(a.scores, scoreStride, 0, rows), tileOf(a.queries, size, first, first+rows), last)
		for i := range rows {
			result := tile[i*a.stride:][:a.stride]
			result[a.stride-2], result[a.stride-1] = a.softmax(a.scores[i*scoreStride:][:seenBy(first+i)])
		}
		// Later tokens see more. Their chains go on alone, so that no masked
		// position is ever multiplied in.
		for i, done := 0, 0; done < last; i++ {
			if seen := seenBy(first + i); seen > done {
				a.reader.weigh(tileOf(tile, a.stride, i, rows), tileOf(a.scores, scoreStride, i, rows), done, seen)
				done = seen
			}
		}
		first += rows
	}
}

func tileOf(values []float32, stride, from, to int) kernel.Tile {
	return kernel.Tile{Values: values[from*stride:], Rows: to - from, Stride: stride}
}

// softmax turns scores into weights, and returns their maximum and the sum by which the output must be divided.
// Integer keys and values were multiplied as they are, so their scales come in here.
func (a *attender) softmax(scores []float32) (largest, sum float32) {
	if a.cache.int8() {
		a.kernels.Normalize(scores, scores, a.reader.keyScales[:len(scores)], 0, 1)
	}
	largest = a.kernels.Max(scores)
	sum = a.kernels.ExpSum(scores, scores, largest, a.scale)
	if a.cache.int8() {
		a.kernels.Normalize(scores, scores, a.reader.valueScales[:len(scores)], 0, 1)
	}
	return largest, sum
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
