package kernel

import "baton/internal/device"

// An FP8 block opens with each column's scale, times fp8Bias. In a round, byte
// 2c is column c's number for the first step, and byte 2c+1 for the second.
var fp8, fp8Short = newFP8(device.FP8), newFP8(device.FP8Short)

const (
	fp8HeaderBytes = 4 * CodedPanelWidth
	// fp8Bias is what an E4M3 number loses when its bits are moved into a float16.
	fp8Bias = 256
)

func newFP8(dtype device.DType) *Coding {
	return &Coding{
		Plain: F32, name: dtype.String(), blockSteps: dtype.BlockValues(), headerBytes: fp8HeaderBytes, stepBytes: CodedPanelWidth,
		weight: func(block []byte, step, column int) float32 {
			code := block[fp8HeaderBytes+step&^1*CodedPanelWidth+2*column+step&1]
			return biasedE4M3[code] * View[float32](block)[column]
		},
		widen: widenFP8,
		pack: func(block []byte, column int, source []byte) {
			View[float32](block)[column] = View[float32](source)[0] * fp8Bias
			rounds := View[uint16](block[fp8HeaderBytes:])[column:]
			for round, pair := range View[uint16](source[4:dtype.Size()]) {
				rounds[round*CodedPanelWidth] = pair
			}
		},
	}
}

var biasedE4M3 = func() (values [256]float32) {
	for code := range values {
		values[code] = device.FromE4M3(byte(code)) / fp8Bias
	}
	return values
}()

func widenFP8(dst []float32, block []byte) {
	const width = CodedPanelWidth
	scales := (*[width]float32)(View[float32](block))
	for block = block[fp8HeaderBytes:]; len(dst) > 0; dst, block = dst[2*width:], block[2*width:] {
		weights, codes := (*[2 * width]float32)(dst), (*[2 * width]byte)(block)
		for c := range width {
			weights[c], weights[width+c] = biasedE4M3[codes[2*c]]*scales[c], biasedE4M3[codes[2*c+1]]*scales[c]
		}
	}
}

// An MXFP4 block opens with each column's scale. A round has a byte for each
// column, at mxfp4Byte, with the first step's number in its low bits.
var mxfp4 = &Coding{
	Plain: F32, name: device.MXFP4.String(), blockSteps: device.MXFP4.BlockValues(), headerBytes: CodedPanelWidth, stepBytes: CodedPanelWidth / 2,
	weight: func(block []byte, step, column int) float32 {
		return device.FromE2M1(block[(1+step/2)*CodedPanelWidth+mxfp4Byte(column)]>>(step%2*4)) * device.FromE8M0(block[column])
	},
	widen: widenMXFP4,
	pack: func(block []byte, column int, source []byte) {
		block[column] = source[0]
		for round, pair := range source[1:device.MXFP4.Size()] {
			block[(1+round)*CodedPanelWidth+mxfp4Byte(column)] = pair
		}
	},
}

// mxfp4Byte is the order of the Format BF16.
func mxfp4Byte(column int) int { return column&7<<1 | column>>3 }

func widenMXFP4(dst []float32, block []byte) {
	const width = CodedPanelWidth
	var scales [width]float32
	for c := range scales {
		scales[c] = device.FromE8M0(block[c])
	}
	for block = block[width:]; len(dst) > 0; dst, block = dst[2*width:], block[width:] {
		weights, codes := (*[2 * width]float32)(dst), (*[width]byte)(block)
		for c := range width {
			pair := codes[mxfp4Byte(c)]
			weights[c], weights[width+c] = device.FromE2M1(pair)*scales[c], device.FromE2M1(pair>>4)*scales[c]
		}
	}
}
