package kernel

//go:generate go run -C _gen ./attention -out ../attention_amd64.s -stubs ../attention_amd64.go -pkg kernel

const (
	// MaxPageLength is the most positions in a page.
	MaxPageLength = 32
	// pagePanel is the columns that a page kernel takes as one panel, and pageRows its most rows.
	pagePanel, pageRows = 16, 6
)

// Page is where the keys, or the values, of consecutive positions begin in a
// cache, and then where their scales begin, which is only a hint for prefetching.
type Page = [2]int

// Span is keys and values that are read where they lie in a cache, page by page.
// That suits few queries, whose time goes to waiting for memory. Each output has
// the bits that Multiply would give it, from BF16 panels or widened integers.
//
// Keys are tiles of TileWidth positions, step after step. Values follow each other.
type Span struct {
	Cache                           []byte
	Int8                            bool // or else BF16
	HeadSize, PageLength, TileWidth int
	// Pages has Count pages of keys, Count of values, and then at least Lead of what is
	// read next. While a page is read, the one that comes Lead later is prefetched.
	Pages       []Page
	Count, Lead int
}

// Tile is rows of values.
type Tile struct {
	Values       []float32
	Rows, Stride int
}

// pageKernel multiplies a fixed number of rows by count pages, each of which has groups
// of a fixed number of panels. Strides are in bytes. Each page has outputs of its own,
// unless weigh is set: then it has inputs of its own, and adds to dst.
type pageKernel func(dst *float32, dstStride int, x *float32, xStride int, cache *byte, pages *Page,
	count, lead, stepBytes, panelBytes, steps, groups int, weigh bool)

// pageKernels are by panels-1 and rows-1.
type pageKernels [2][]pageKernel

// cacheKernels are those that a set may lack.
type cacheKernels struct {
	bf16, int8 pageKernels
	widen      func(dst *float32, src *byte, count int) // a positive multiple of pagePanel

	softmax, scaledSoftmax softmaxKernel
}

// ReadsPages says whether the set can score and weigh spans of this shape.
func (s *Set) ReadsPages(span *Span) bool {
	kernels := s.pageKernels(span)
	// A BF16 panel's order of columns depends on its width.
	return kernels[0] != nil && (span.Int8 || s.PanelWidth == pagePanel) &&
		span.PageLength%pagePanel == 0 && span.HeadSize%pagePanel == 0
}

func (s *Set) pageKernels(span *Span) *pageKernels {
	if span.Int8 {
		return &s.cacheKernels().int8
	}
	return &s.cacheKernels().bf16
}

func (span *Span) valueBytes() int {
	if span.Int8 {
		return 1
	}
	return 2
}

// ScorePages sets each row of scores to a query's products with the keys, up to
// the end of the page that holds the last of so many positions.
func (s *Set) ScorePages(scores, queries Tile, span *Span, positions int) {
	step := span.TileWidth * span.valueBytes()
	p := pageProduct{
		count: (positions + span.PageLength - 1) / span.PageLength, columns: span.PageLength,
		steps: span.HeadSize, stepBytes: step, panelBytes: step * span.HeadSize,
	}
	if span.TileWidth > pagePanel {
		p.panelBytes = pagePanel
	}
	s.multiplyPages(scores, queries, span, &p)
}

// WeighPages adds to each row of outputs the values of positions [from, to), times its weights for them.
func (s *Set) WeighPages(outputs, weights Tile, span *Span, from, to int) {
	size, all := span.valueBytes(), weights.Values
	p := pageProduct{weigh: true, columns: span.HeadSize, stepBytes: span.HeadSize * size, panelBytes: pagePanel * size}
	for ; from < to; from += p.count * p.steps {
		p.first, p.skip, p.count = span.Count+from/span.PageLength, from%span.PageLength, 1
		if p.steps = min(to-from, span.PageLength-p.skip); p.steps == span.PageLength {
			p.count = (to - from) / span.PageLength
		}
		weights.Values = all[from:]
		s.multiplyPages(outputs, weights, span, &p)
	}
}

// pageProduct reads the same steps of count pages.
type pageProduct struct {
	weigh                 bool
	first, count          int
	skip, steps, columns  int
	stepBytes, panelBytes int
}

func (s *Set) multiplyPages(dst, x Tile, span *Span, p *pageProduct) {
	p.checkBounds(dst, x, span)
	kernels := s.pageKernels(span)
	for row := 0; row < x.Rows; row += pageRows {
		rows, panels := min(pageRows, x.Rows-row), 1
		if rows <= len(kernels[1]) && p.columns%(2*pagePanel) == 0 {
			panels = 2
		}
		kernels[panels-1][rows-1](&dst.Values[row*dst.Stride], 4*dst.Stride, &x.Values[row*x.Stride], 4*x.Stride,
			&span.Cache[p.skip*p.stepBytes], &span.Pages[p.first], p.count, span.Lead,
			p.stepBytes, p.panelBytes, p.steps, p.columns/pagePanel>>(panels-1), p.weigh)
	}
}

func (p *pageProduct) checkBounds(dst, x Tile, span *Span) {
	outputs, inputs := p.count*p.columns, p.steps
	if p.weigh {
		outputs, inputs = p.columns, p.count*p.steps
	}
	fits := min(x.Rows, p.count, p.steps, p.columns/pagePanel) > 0 && dst.Rows == x.Rows &&
		min(dst.Stride, x.Stride, p.stepBytes, span.Lead) >= 0 && p.first+p.count+span.Lead <= len(span.Pages) &&
		(x.Rows-1)*dst.Stride+outputs <= len(dst.Values) && (x.Rows-1)*x.Stride+inputs <= len(x.Values)
	reach := (p.columns/pagePanel-1)*p.panelBytes + (p.skip+p.steps-1)*p.stepBytes + pagePanel*span.valueBytes()
	for i := 0; fits && i < p.count; i++ {
		at := span.Pages[p.first+i][0]
		fits = at >= 0 && at <= len(span.Cache)-reach
	}
	if !fits {
		panic("kernel: a span does not fit its slices")
	}
}
