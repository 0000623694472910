package main

// The layouts are described at kernel.Quant and kernel.inputGroup.
const (
	groupQuads      = 8
	lineBytes       = 64
	scaleBytes      = 32
	inputGroupBytes = 48
	kGroups         = 8 // in a block of a K type

	// The lanes of the vector that opens an input group.
	scaleLane, sumLane, halfSumLane = 0, 1, 2

	prefetchLead = 1024 // bytes
)

// quant mirrors kernel.Quant.
type quant struct {
	name                    string
	codeBits                int
	k                       bool
	offset, minimum, halves bool
}

var quants = []quant{
	{name: "Q8_0", codeBits: 8},
	{name: "Q4_0", codeBits: 4, offset: true},
	{name: "Q5_0", codeBits: 5, offset: true},
	{name: "Q5_1", codeBits: 5, minimum: true},
	{name: "Q4_K", codeBits: 4, k: true, minimum: true},
	{name: "Q5_K", codeBits: 5, k: true, minimum: true},
	{name: "Q6_K", codeBits: 6, k: true, offset: true, halves: true},
}

// quantProduct is the kernel that multiplies by one type, with SDOT. It unpacks
// a group of eight columns into sixteen registers, and takes every row past
// them, so the unpacking is paid once however many rows there are.
type quantProduct struct {
	*function
	quant

	dst, dstStride, rows register
	block, group         register // in the weights
	x                    register // the group of the first row
	dstRow, xRow, left   register // of the loop over rows
}

// halfPanel is eight columns of a group, unpacked. Each pair is two vectors of four columns.
type halfPanel struct {
	codes  [groupQuads][]vector
	scales []vector
	second []vector // the minimums, or the scales of the group's second half
}

func (o *output) quantKernels() {
	const quantizer = "func(dst *byte, stride int, x *float32, blocks, groups int, sumFactor float32)"
	o.function("quantizeNEON", quantizer, func(f *function) { quantize(f, 127, f.loadGroup) })
	o.function("quantizeSharesNEON", quantizer, func(f *function) { quantize(f, topShare, f.shares) })
	for _, q := range quants {
		const signature = "func(dst *float32, dstStride int, x *byte, rows int, w *byte, blocks, panels, panelBytes int)"
		o.function("multiply"+q.name+"NEON", signature, func(f *function) {
			p := quantProduct{
				function: f, quant: q,
				dst: f.parameter("dst"), dstStride: f.parameter("dstStride"), rows: f.parameter("rows"), group: f.register(),
				block: f.register(), x: f.register(), dstRow: f.register(), xRow: f.register(), left: f.register(),
			}
			p.generate()
		})
	}
}

func (p *quantProduct) generate() {
	headerBytes := scaleBytes
	if p.minimum {
		headerBytes *= 2
	}
	panel, spacing := p.parameter("w"), p.parameter("panelBytes")
	p.repeat("panel", p.argument("panels"), func() {
		p.op("MOVD", panel, p.group)
		p.op("ADD", spacing, panel)
		p.op("MOVD", p.argument("x"), p.x)
		p.repeat("block", p.argument("blocks"), func() {
			p.op("MOVD", p.group, p.block)
			p.op("ADD", headerBytes, p.group)
			if p.k {
				p.repeat("group", kGroups, p.multiplyGroup)
			} else {
				p.multiplyGroup()
			}
		})
		p.op("ADD", panelBytes, p.dst)
	})
}

// linesAt is where a group's codes begin.
func (q quant) linesAt() int {
	if q.k {
		return scaleBytes
	}
	return 0
}

func (p *quantProduct) multiplyGroup() {
	size := p.linesAt() + p.codeBits*lineBytes
	for at := 0; at < size; at += lineBytes {
		p.op("PRFM", p.group.at(prefetchLead+at), "PLDL1KEEP")
	}
	for half, name := range []string{"left", "right"} {
		p.scope(func() {
			var w halfPanel
			p.unpackScales(&w, half)
			p.unpackCodes(&w, p.linesAt()+half*lineBytes/2)
			p.op("MOVD", p.dst, p.dstRow)
			p.op("MOVD", p.x, p.xRow)
			p.op("MOVD", p.rows, p.left)
			p.countDown(name, p.left, func() { p.multiplyRow(&w, p.dstRow.at(half*panelBytes/2)) })
		})
	}
	p.op("MOVD", p.xRow, p.x)
	p.op("ADD", size, p.group)
}

func (p *quantProduct) unpackScales(w *halfPanel, half int) {
	load := func(at int) []vector {
		v := p.vectors(2)
		p.op("FMOVQ", p.block.at(at+half*scaleBytes/2), v[1].float())
		p.widenF16(v[1], v[0], v[1])
		return v
	}
	w.scales = load(0)
	switch {
	case p.halves:
		w.second = p.vectors(2)
		p.applyFactors(scaleBytes/2+8*half, w.scales, w.second)
	case p.minimum:
		w.second = load(scaleBytes)
		if p.k {
			p.applyFactors(scaleBytes/2+8*half, w.second, w.second)
		}
	}
	if p.k {
		p.applyFactors(8*half, w.scales, w.scales)
	}
}

// applyFactors multiplies by the eight signed bytes at a place in the group.
func (p *quantProduct) applyFactors(at int, src, dst []vector) {
	p.scope(func() {
		v := p.vectors(2)
		p.op("FMOVD", p.group.at(at), v[1].float())
		p.op("VSXTL", v[1].as("B8"), v[1].as("H8"))
		p.widenInt16(v)
		for i, factors := range v {
			p.op("VFMUL", factors, src[i], dst[i])
		}
	})
}

func (p *quantProduct) unpackCodes(w *halfPanel, at int) {
	load := func(line int, v []vector) { p.op("FLDPQ", p.group.at(at+line*lineBytes), pair(v[0], v[1])) }
	for quad := range w.codes {
		w.codes[quad] = p.vectors(2)
		switch {
		case p.codeBits == 8:
			load(quad, w.codes[quad])
		case quad%2 == 1:
			load(quad/2, w.codes[quad])
			for i, both := range w.codes[quad] {
				p.bitwise("VAND", p.bits(0x0f0f0f0f), both, w.codes[quad-1][i])
				p.op("VUSHR", 4, both.bytes(), both.bytes())
			}
		}
	}
	if extra := p.codeBits - 4; extra > 0 && p.codeBits < 8 {
		p.scope(func() {
			high := p.vectors(2)
			for quad, codes := range w.codes {
				if quad*extra%8 == 0 {
					load(4+quad*extra/8, high)
				}
				for i := range codes {
					p.insertHighBits(high[i], quad*extra%8, extra, codes[i])
				}
			}
		})
	}
}

// insertHighBits moves a field of each byte of high to bit 4 of that of codes.
func (f *function) insertHighBits(high vector, from, width int, codes vector) {
	f.scope(func() {
		moved := f.vector()
		switch {
		case from < 4:
			f.op("VSHL", 4-from, high.bytes(), moved.bytes())
		case from > 4:
			f.op("VUSHR", from-4, high.bytes(), moved.bytes())
		default:
			moved = high
		}
		f.bitwise("VBIT", f.bits((1<<width-1)*0x10101010), moved, codes)
	})
}

// multiplyRow follows kernel.Quant.extend.
func (p *quantProduct) multiplyRow(w *halfPanel, dst string) {
	head, inputs, totals, dots := p.vector(), p.vectors(2), p.vectors(2), p.vectors(2)
	p.op("FLDPQ", p.xRow.at(vectorBytes), pair(inputs[0], inputs[1]))
	p.op("FMOVQ.P", p.xRow.at(inputGroupBytes), head.float())
	p.op("FLDPQ", dst, pair(totals[0], totals[1]))
	extend := func(from, to, offsetLane int, scales []vector) {
		for _, dot := range dots {
			p.zero(dot)
		}
		for quad := from; quad < to; quad++ {
			for i, dot := range dots {
				p.dotLane(dot, w.codes[quad][i], inputs[quad/4], quad%4)
			}
		}
		for i, dot := range dots {
			p.scope(func() { p.op("VFMLA", scales[i], p.scaleDot(dot, head, offsetLane), totals[i]) })
		}
	}
	if p.halves {
		extend(0, groupQuads/2, halfSumLane, w.scales)
		extend(groupQuads/2, groupQuads, halfSumLane+1, w.second)
	} else {
		extend(0, groupQuads, sumLane, w.scales)
	}
	for i := 0; p.minimum && i < len(totals); i++ {
		p.multiplyAddLane(totals[i], w.second[i], head, sumLane)
	}
	p.op("FSTPQ", pair(totals[0], totals[1]), dst)
	p.op("ADD", p.dstStride, p.dstRow)
}

// scaleDot turns a sum of codes into the activations' units, less the weights' offset.
func (p *quantProduct) scaleDot(dot, head vector, offsetLane int) vector {
	p.op("VSCVTF", dot, dot)
	if !p.offset {
		p.multiplyLane(dot, dot, head, scaleLane)
		return dot
	}
	scaled := p.vector()
	p.op("VDUP", head.lane(offsetLane), scaled)
	p.multiplyAddLane(scaled, dot, head, scaleLane)
	return scaled
}
