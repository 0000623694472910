package kernel

import "baton/internal/device"

// quantAVX2 also serves the AVX-512 sets.
var quantAVX2 = quantTable{
	device.Q8_0: {quantizeAVX2, multiplyQ8_0AVX2, inputGroupBytes},
	device.Q4_0: {quantizeAVX2, multiplyQ4_0AVX2, inputGroupBytes},
	device.Q5_0: {quantizeAVX2, multiplyQ5_0AVX2, inputGroupBytes},
	device.Q5_1: {quantizeAVX2, multiplyQ5_1AVX2, inputGroupBytes},
	device.Q4_K: {quantizeAVX2, multiplyQ4_KAVX2, inputGroupBytes},
	device.Q5_K: {quantizeAVX2, multiplyQ5_KAVX2, inputGroupBytes},
	device.Q6_K: {quantizeAVX2, multiplyQ6_KAVX2, inputGroupBytes},
}
