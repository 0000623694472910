package cpu

import (
	"slices"

	"baton/internal/device/cpu/kernel"
)

// scoreStride keeps the rows of a tile of scores in different cache sets.
const scoreStride = spanLength + cacheLine/4

// sight is the positions [from, to) that a query sees, counted as the spanReader does.
type sight struct{ from, to int }

// attender is one thread's part of attention: the arithmetic and its scratch.
type attender struct {
	*attentionJob
	queries       []float32
	scores        []float32     // of one tile of queries over one span
	total, latest []float32     // results of a block: so far, and of one span
	seen          []sight       // for each query of the tile
	factors       []float32     // by query, for a merge
	order         []int         // where each output of a head lies in a result
	nextTask      attentionTask // that this thread will probably do
	reader        spanReader
	idleReaders   []spanReader // of other caches, such as a drafter's
	_             [cacheLine]byte
}

func (a *attender) prepare(j *attentionJob) {
	queries, size := j.tokensPerTask*j.group, j.cache.ValueSize()
	a.attentionJob = j
	a.queries = resize(a.queries, queries*j.cache.HeadSize)
	a.total, a.latest = resize(a.total, queries*j.stride), resize(a.latest, queries*j.stride)
	a.factors = resize(a.factors, queries)
	if a.reader.cache == j.cache {
		return
	}
	a.switchReader()
	a.scores = resize(a.scores, j.kernels.TileRows*scoreStride)
	a.seen, a.order = resize(a.seen, j.kernels.TileRows), resize(a.order, size)
	for i, width := 0, j.kernels.PanelWidth; i < size; i++ {
		// Values read as a BF16 panel give its even outputs first, then its odd ones.
		if a.order[i] = i; !j.cache.int8() {
			a.order[i] = i - i%width + i%width/2 + i%2*width/2
		}
	}
}

func (a *attender) switchReader() {
	at := slices.IndexFunc(a.idleReaders, func(r spanReader) bool { return r.cache == a.cache })
	if at < 0 {
		at, a.idleReaders = len(a.idleReaders), append(a.idleReaders, newSpanReader(a.kernels, a.cache))
	}
	a.reader, a.idleReaders[at] = a.idleReaders[at], a.reader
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

// queriesReaching is how many of a block's queries see any position before the given one. They are its first.
func (a *attender) queriesReaching(b *queryBlock, position int) int {
	tokens := b.tokens
	for tokens > 0 && a.window.First(b.position+tokens-1) >= position {
		tokens--
	}
	return tokens * a.group
}

// attendSpan writes, for each query that sees the span, its result over that span alone.
func (a *attender) attendSpan(results []float32, b *queryBlock, span int) {
	at := a.locate(b, span)
	a.reader.open(at, a.following(b, span), b.tokens*a.group)
	for first, end := a.firstQuery(b, span), a.queriesReaching(b, at.to); first < end; {
		rows := ceilDiv(end-first, ceilDiv(end-first, a.kernels.TileRows))
		seen := a.seen[:rows]
		for i := range seen {
			position := b.position + (first+i)/a.group
			seen[i] = sight{max(a.window.First(position), at.from) - at.from, min(position+1, at.to) - at.from}
		}
		a.attendTile(results[first*a.stride:], first, seen)
		first += rows
	}
}

// attendTile does a query for each of seen, from first on.
func (a *attender) attendTile(results []float32, first int, seen []sight) {
	rows := len(seen)
	a.reader.score(tileOf(a.scores, scoreStride, 0, rows), tileOf(a.queries, a.cache.HeadSize, first, first+rows), seen[rows-1].to)
	for i, s := range seen {
		result, scales := results[i*a.stride:][:a.stride], a.reader.scales
		if scales.Keys != nil {
			scales = kernel.Scales{Keys: scales.Keys[s.from:], Values: scales.Values[s.from:]}
		}
		result[a.stride-2], result[a.stride-1] = a.kernels.Softmax(a.scores[i*scoreStride:][s.from:s.to], &scales, a.scale)
		if s.from > seen[0].from {
			clear(result[:a.stride-2])
		}
	}
	a.weighTile(results, seen)
}

// weighTile goes through the positions in stretches that the same queries see, so
// that no masked position is ever multiplied in. Queries join and leave in order.
func (a *attender) weighTile(results []float32, seen []sight) {
	left, joined := 0, 0
	for at := seen[0].from; left < len(seen); {
		for joined < len(seen) && seen[joined].from <= at {
			joined++
		}
		until := seen[left].to
		if joined < len(seen) {
			until = min(until, seen[joined].from)
		}
		a.reader.weigh(tileOf(results, a.stride, left, joined), tileOf(a.scores, scoreStride, left, joined), at, until, at == seen[0].from)
		for at = until; left < joined && seen[left].to <= at; {
			left++
		}
	}
}

func tileOf(values []float32, stride, from, to int) kernel.Tile {
	return kernel.Tile{Values: values[from*stride:], Rows: to - from, Stride: stride}
}

// locate leaves out the blocks that the window has passed, which the table may no longer have.
func (a *attender) locate(b *queryBlock, span int) spanRange {
	from := span * spanLength
	return spanRange{
		blocks: b.blocks, layer: a.layer, head: b.head,
		from: max(from, b.earliest&-a.cache.TokensPerBlock), to: min(from+spanLength, b.end()),
	}
}

// following is the span that this thread will probably read after the given one.
func (a *attender) following(b *queryBlock, span int) spanRange {
	if b.split || span+1 == b.endSpan() {
		return a.locate(&a.blocks[a.nextTask.block], a.nextTask.span)
	}
	return a.locate(b, span+1)
}

// merge folds one span's results into those of the spans before it.
func (a *attender) merge(total, latest []float32, b *queryBlock, span int) {
	outputs, first := a.stride-cacheLine/4, a.firstQuery(b, span)
	begun, end := a.queriesReaching(b, span*spanLength), a.queriesReaching(b, (span+1)*spanLength)
	copy(total[begun*a.stride:end*a.stride], latest[begun*a.stride:]) // their windows begin in this span
	if begun == first {
		return
	}
	total, latest = total[first*a.stride:], latest[first*a.stride:]
	// The side with the smaller maximum is scaled down.
	factors := a.factors[:begun-first]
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
	total := a.partial(b, b.firstSpan())
	for span := b.firstSpan() + 1; span < b.endSpan(); span++ {
		a.merge(total, a.partial(b, span), b, span)
	}
	a.finish(total, b)
}

// finish divides by the softmax's sum, and puts the outputs in order.
func (a *attender) finish(total []float32, b *queryBlock) {
	const overwhelming = 80 // a sink this far ahead takes all the weight, and Exp does not overflow yet
	size := a.cache.ValueSize()
	for token := range b.tokens {
		dst := a.dst.row(b.row + token)[b.head*a.group*size:]
		for i := range a.group {
			largest, sum := total[a.stride-2], total[a.stride-1]
			if a.sinks != nil {
				sum += kernel.Exp(min(a.sinks[b.head*a.group+i]-float32(largest*a.scale), overwhelming))
			}
			unshuffle(dst[:size], total, a.order, 1/sum)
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
