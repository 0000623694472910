package kernel

import "math"

// Portable is the reference, in plain Go. Its products are converted explicitly,
// which forbids the compiler to fuse them, so its bits are the same on every CPU.
var Portable = &Set{
	Name:       "portable",
	PanelWidth: 16,
	TileRows:   6,
	vector: vectorKernels{
		add:          addPortable,
		blend:        blendPortable,
		normalize:    normalizePortable,
		swiGLU:       swiGLUPortable,
		gelu:         geluPortable,
		rotate:       rotatePortable,
		sum:          sumPortable,
		sumSquares:   sumSquaresPortable,
		largest:      largestPortable,
		expSum:       expSumPortable,
		countAtLeast: countAtLeastPortable,
		sumAtLeast:   sumAtLeastPortable,
		round:        roundPortable,
	},
}

// multiplyPortable widens a few steps of a panel, then uses them for every row.
func (s *Set) multiplyPortable(p *Product) {
	var buffer [32][MaxPanelWidth]float32
	for panel := range p.Panels {
		for from := 0; from < p.Steps; from += len(buffer) {
			steps := buffer[:min(len(buffer), p.Steps-from)]
			for i := range steps {
				widenStep(steps[i][:s.PanelWidth], p.W[panel*p.PanelBytes+(from+i)*p.StepBytes:], p.Format)
			}
			for row := range p.Rows {
				dst := p.Dst[row*p.DstStride+panel*s.PanelWidth:][:s.PanelWidth]
				if from == 0 && !p.Accumulate {
					clear(dst)
				}
				extendChains(dst, p.X[row*p.XStride+from:][:len(steps)], steps)
			}
		}
	}
}

func widenStep(dst []float32, step []byte, f Format) {
	switch f {
	case F32:
		copy(dst, View[float32](step))
	case F16:
		for i, bits := range View[uint16](step)[:len(dst)] {
			dst[i] = FromF16(bits)
		}
	default:
		half := len(dst) / 2
		words := View[uint16](step)[:len(dst)]
		for i := range half {
			dst[i], dst[half+i] = FromBF16(words[2*i]), FromBF16(words[2*i+1])
		}
	}
}

func extendChains(dst, x []float32, steps [][MaxPanelWidth]float32) {
	for c := 0; c < len(dst); c += 4 {
		a0, a1, a2, a3 := dst[c], dst[c+1], dst[c+2], dst[c+3]
		for i, v := range x {
			w := steps[i][c : c+4]
			a0 += float32(v * w[0])
			a1 += float32(v * w[1])
			a2 += float32(v * w[2])
			a3 += float32(v * w[3])
		}
		dst[c], dst[c+1], dst[c+2], dst[c+3] = a0, a1, a2, a3
	}
}

func addPortable(dst, src []float32) {
	for i := range dst {
		dst[i] += src[i]
	}
}

func blendPortable(dst, src []float32, dstScale, srcScale float32) {
	for i := range dst {
		dst[i] = float32(dst[i]*dstScale) + float32(src[i]*srcScale)
	}
}

func normalizePortable(dst, x, weight []float32, center, scale float32) {
	for i := range dst {
		dst[i] = (x[i] - center) * scale * weight[i]
	}
}

// gated is x * sigmoid(t), by way of e^-|t|, which cannot overflow.
func gated(x, t float32) float32 {
	if t < 0 {
		e := Exp(t)
		return x * e / (1 + e)
	}
	return x / (1 + Exp(-t))
}

func swiGLUPortable(dst, gate, up []float32) {
	for i := range dst {
		dst[i] = gated(gate[i], gate[i]) * up[i]
	}
}

// geluPortable uses (1 + tanh(u)) / 2 = sigmoid(2u).
func geluPortable(x []float32) {
	const linear = 2 * math.Sqrt2 / math.SqrtPi
	for i, v := range x {
		x[i] = gated(v, v*(linear+float32(v*v*(0.044715*linear))))
	}
}

func rotatePortable(low, high, cos, sin []float32) {
	for i := range low {
		a, b := low[i], high[i]
		low[i] = float32(a*cos[i]) - float32(b*sin[i])
		high[i] = float32(b*cos[i]) + float32(a*sin[i])
	}
}

func sumPortable(x []float32) float32 {
	var sum float64
	for _, v := range x {
		sum += float64(v)
	}
	return float32(sum)
}

func sumSquaresPortable(x []float32, center float32) float32 {
	var sum float64
	for _, v := range x {
		sum += float64(float32((v - center) * (v - center)))
	}
	return float32(sum)
}

func largestPortable(x []float32) float32 {
	largest := float32(math.Inf(-1))
	for _, v := range x {
		if v > largest {
			largest = v
		}
	}
	return largest
}

func expSumPortable(dst, x []float32, center, scale float32) float32 {
	for i := range dst {
		dst[i] = Exp(float32((x[i] - center) * scale))
	}
	return sumPortable(dst)
}

func countAtLeastPortable(keys []float32, floor float32) float32 {
	count := 0
	for _, key := range keys {
		if key >= floor {
			count++
		}
	}
	return float32(count)
}

func sumAtLeastPortable(keys, values []float32, floor float32) float32 {
	var sum float64
	for i, key := range keys {
		if key >= floor {
			sum += float64(values[i])
		}
	}
	return float32(sum)
}

func roundPortable(dst []uint16, src []float32) {
	for i := range dst {
		dst[i] = ToBF16(src[i])
	}
}
