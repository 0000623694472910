package device

import "math"

// FromE4M3 widens an FP8 number exactly. The type has no infinities.
func FromE4M3(code byte) float32 { return e4m3[code] }

var e4m3 = func() (values [256]float32) {
	for code := range 127 {
		exponent, fraction := code>>3, float64(code&7)/8
		if exponent > 0 {
			fraction++
		}
		values[code] = float32(math.Ldexp(fraction, max(exponent, 1)-7))
		values[code+128] = -values[code]
	}
	values[127], values[255] = float32(math.NaN()), float32(math.NaN())
	return values
}()

// FromE2M1 widens the MXFP4 number in the low four bits of code exactly.
func FromE2M1(code byte) float32 { return e2m1[code&15] }

var e2m1 = [16]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6, math.Float32frombits(1 << 31), -0.5, -1, -1.5, -2, -3, -4, -6}

// FromE8M0 widens an MXFP4 scale, which is 2^(code-127). The code 255 has no value.
func FromE8M0(code byte) float32 { return math.Float32frombits(max(uint32(code)<<23, 1<<22)) }
