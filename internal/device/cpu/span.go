package cpu

import "baton/internal/device/cpu/kernel"

// leadBytes is how far the prefetches run ahead of a span that is read by pages.
const leadBytes = 4 << 10

// spanRange is positions [from, to) of one head of a sequence, within a span.
// It begins with the span or with a block, and the reader counts positions from there.
type spanRange struct {
	blocks      []int32
	layer, head int
	from, to    int
}

// spanReader multiplies by the keys and values of one span at a time. Few queries
// read them where they lie: by pages if the set has such kernels, or else by runs.
// Many queries repay a copy into one long run. All three ways give the same bits.
type spanReader struct {
	kernels *kernel.Set
	cache   *cache

	paged     bool // the span at hand
	pages     kernel.Span
	runs      []run
	runLength int
	nextKeys  []byte // to prefetch at the end of the runs

	format      kernel.Format // of runs: integers are widened to F32
	formatBytes int           // of one number
	gathered    run
	scales      kernel.Scales
	scalesDue   []kernel.Page // whose scales are not yet copied
	latents     latentScratch
}

// run is consecutive positions of a span that are also consecutive in memory.
type run struct {
	keys, values []byte
}

func newSpanReader(kernels *kernel.Set, c *cache) spanReader {
	r := spanReader{kernels: kernels, cache: c, format: kernel.BF16, formatBytes: 2, runs: make([]run, spanLength/kernels.PanelWidth)}
	if c.int8() {
		r.format, r.formatBytes = kernel.F32, 4
		r.scales.Keys, r.scales.Values = make([]float32, spanLength), make([]float32, spanLength)
	}
	size := spanLength * c.HeadSize * r.formatBytes
	r.gathered = run{make([]byte, size), make([]byte, size+kernels.PanelWidth*r.formatBytes)}
	r.pages = kernel.Span{
		Cache: c.data, Int8: c.int8(), HeadSize: c.HeadSize, PageLength: c.pageLength, TileWidth: len(c.slots),
		Lead: ceilDiv(leadBytes, c.pageLength*c.HeadSize*c.valueBytes),
	}
	if c.latent() {
		r.latents = newLatentScratch(kernels, c)
	} else if kernels.ReadsPages(&r.pages) {
		r.pages.Pages = make([]kernel.Page, 0, 4*spanLength/c.pageLength+r.pages.Lead)
	}
	return r
}

func (r *spanReader) find(s *spanRange, position int) place {
	return r.cache.find(s.blocks, s.layer, s.head, position)
}

// open chooses how so many queries read a span. The next is only a hint.
func (r *spanReader) open(s, next spanRange, queries int) {
	c, few := r.cache, queries <= fewQueries
	if r.paged = few && r.pages.Pages != nil; r.paged {
		r.listPages(&s, &next)
		return
	}
	if c.latent() {
		r.gatherLatents(&s)
		r.runs, r.runLength = append(r.runs[:0], r.gathered), spanLength
		return
	}
	for position := s.from; c.int8() && position < s.to; position += c.pageLength {
		r.copyScales(position-s.from, r.find(&s, position).scales)
	}
	r.runs, r.runLength = r.runs[:0], min(c.TokensPerBlock, spanLength)
	r.nextKeys = c.data[r.find(&next, next.from).tile:]
	if c.int8() || r.runLength < r.kernels.PanelWidth || r.runLength < spanLength && !few {
		r.gather(&s)
		r.runs, r.runLength = append(r.runs, r.gathered), spanLength
		return
	}
	for position := s.from; position < s.to; position += r.runLength {
		p := r.find(&s, position)
		r.runs = append(r.runs, run{c.data[p.tile:], c.data[p.value:]})
	}
}

func (r *spanReader) listPages(s, next *spanRange) {
	span := &r.pages
	span.Pages = span.Pages[:0]
	span.Count = r.appendPages(s)
	if span.Int8 {
		r.scalesDue = span.Pages[:span.Count]
	}
	next.to = min(next.to, next.from+span.Lead*span.PageLength)
	r.appendPages(next)
	for len(span.Pages) < 2*span.Count+span.Lead {
		span.Pages = append(span.Pages, span.Pages[0])
	}
}

// appendPages lists the pages of a range's keys and then those of its values, and returns how many each has.
func (r *spanReader) appendPages(s *spanRange) int {
	span := &r.pages
	first, count := len(span.Pages), ceilDiv(s.to-s.from, span.PageLength)
	span.Pages = span.Pages[:first+2*count]
	for i := range count {
		p := r.find(s, s.from+i*span.PageLength)
		span.Pages[first+i], span.Pages[first+count+i] = kernel.Page{p.tile, p.scales}, kernel.Page{p.value, p.scales}
	}
	return count
}

// ahead is what to prefetch while reading piece i of a span, whose pieces are
// each run's keys and then each run's values.
func (r *spanReader) ahead(i int) []byte {
	switch i++; {
	case i < len(r.runs):
		return r.runs[i].keys
	case i < 2*len(r.runs):
		return r.runs[i-len(r.runs)].values
	default:
		return r.nextKeys
	}
}

func (r *spanReader) gather(s *spanRange) {
	c, width := r.cache, r.kernels.PanelWidth
	length := min(c.TokensPerBlock, spanLength)
	size, keyBytes := length*c.HeadSize*c.valueBytes, c.HeadSize*r.formatBytes
	for position := s.from; position < s.to; position += length {
		p, at := r.find(s, position), (position-s.from)*keyBytes
		r.convert(r.gathered.values[at:], c.data[p.value:][:size])
		if length >= width {
			r.convert(r.gathered.keys[at:], c.data[p.tile:][:size])
			continue
		}
		column := (position - s.from) & (width - 1)
		r.gatherNarrowTile(r.gathered.keys[at-column*keyBytes:], column, c.data[p.tile:][:size])
	}
}

func (r *spanReader) convert(dst, src []byte) {
	if r.cache.int8() {
		r.kernels.WidenInt8(kernel.View[float32](dst)[:len(src)], src)
	} else {
		copy(dst, src)
	}
}

// gatherNarrowTile puts a block's keys into a panel, from that column on.
func (r *spanReader) gatherNarrowTile(panel []byte, column int, keys []byte) {
	c, width := r.cache, r.kernels.PanelWidth
	if c.int8() {
		for step := range c.HeadSize {
			r.convert(panel[4*(step*width+column):], keys[step*c.TokensPerBlock:][:c.TokensPerBlock])
		}
		return
	}
	for i := range c.TokensPerBlock {
		to := kernel.View[uint16](panel)[r.kernels.ColumnOffset(kernel.BF16, column+i):]
		copyStrided(to, width, kernel.View[uint16](keys)[i:], c.TokensPerBlock, c.HeadSize)
	}
}

// score multiplies queries by the keys of the first positions. The rest of the
// last panel or page gets scores from stale keys, which nothing reads.
func (r *spanReader) score(scores, queries kernel.Tile, positions int) {
	if !r.paged {
		r.scoreRuns(scores, queries, positions)
		return
	}
	r.kernels.ScorePages(scores, queries, &r.pages, positions)
	// Only now, when the prefetches have brought them.
	for i, page := range r.scalesDue {
		r.copyScales(i*r.cache.pageLength, page[1])
	}
	r.scalesDue = nil
}

// copyScales takes the scales of a page that begins at a position of the span.
func (r *spanReader) copyScales(position, from int) {
	keys, values := r.cache.scales(from, r.cache.pageLength)
	copy(r.scales.Keys[position:], keys)
	copy(r.scales.Values[position:], values)
}

func (r *spanReader) scoreRuns(scores, queries kernel.Tile, positions int) {
	size, width := r.cache.HeadSize, r.kernels.PanelWidth
	step := width * r.formatBytes
	p := kernel.Product{
		Rows: queries.Rows, Steps: size, X: queries.Values, XStride: queries.Stride, DstStride: scores.Stride,
		Format: r.format, StepBytes: step, PanelBytes: step * size, NextPanelBytes: step * size,
	}
	for i, from := 0, 0; from < positions; i, from = i+1, from+r.runLength {
		p.Panels = ceilDiv(min(r.runLength, positions-from), width)
		p.Dst, p.W, p.Next = scores.Values[from:], r.runs[i].keys, r.ahead(i)
		r.kernels.Multiply(&p)
	}
}

// weigh adds the values of positions [from, to) to outputs, or begins those anew.
// BF16 values are read as panels, which shuffles the outputs.
func (r *spanReader) weigh(outputs, weights kernel.Tile, from, to int, anew bool) {
	size, width := r.cache.HeadSize, r.kernels.PanelWidth
	if r.paged {
		for row := 0; anew && row < outputs.Rows; row++ {
			clear(outputs.Values[row*outputs.Stride:][:size])
		}
		r.kernels.WeighPages(outputs, weights, &r.pages, from, to)
		return
	}
	p := kernel.Product{
		Rows: outputs.Rows, Panels: ceilDiv(r.cache.ValueSize(), width), Dst: outputs.Values, DstStride: outputs.Stride, XStride: weights.Stride,
		Format: r.format, StepBytes: r.formatBytes * size, PanelBytes: r.formatBytes * width, NextPanelBytes: r.formatBytes * width * r.runLength,
	}
	for i := from / r.runLength; from < to; i, from = i+1, from+p.Steps {
		p.Steps = min(to, (i+1)*r.runLength) - from
		p.X, p.W, p.Next = weights.Values[from:], r.runs[i].values[(from-i*r.runLength)*p.StepBytes:], r.ahead(len(r.runs)+i)
		p.Accumulate, anew = !anew, false
		r.kernels.Multiply(&p)
	}
}
