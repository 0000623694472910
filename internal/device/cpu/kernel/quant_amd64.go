package kernel

import (
	"golang.org/x/sys/cpu"

	"baton/internal/device"
)

var quantAVX2 = quantTable{
	device.Q8_0: {quantize: quantizeSharesAVX2, multiply: multiplyQ8_0AVX2},
	device.Q4_0: {quantize: quantizeAVX2, multiply: multiplyQ4_0AVX2},
	device.Q5_0: {quantize: quantizeAVX2, multiply: multiplyQ5_0AVX2},
	device.Q5_1: {quantize: quantizeAVX2, multiply: multiplyQ5_1AVX2},
	device.Q4_K: {quantize: quantizeAVX2, multiply: multiplyQ4_KAVX2},
	device.Q5_K: {quantize: quantizeAVX2, multiply: multiplyQ5_KAVX2},
	device.Q6_K: {quantize: quantizeAVX2, multiply: multiplyQ6_KAVX2},
}

var quantVNNI = quantTable{
	device.Q8_0: {quantize: quantizeSharesAVX2, multiply: multiplyQ8_0VNNI},
	device.Q4_0: {quantize: quantizeAVX2, multiply: multiplyQ4_0VNNI},
	device.Q5_0: {quantize: quantizeAVX2, multiply: multiplyQ5_0VNNI},
	device.Q5_1: {quantize: quantizeAVX2, multiply: multiplyQ5_1VNNI},
	device.Q4_K: {quantize: quantizeAVX2, multiply: multiplyQ4_KVNNI},
	device.Q5_K: {quantize: quantizeAVX2, multiply: multiplyQ5_KVNNI},
	device.Q6_K: {quantize: quantizeAVX2, multiply: multiplyQ6_KVNNI},
}

// quantAVX512 serves the AVX-512 sets. Both tables give the same bits, so the
// choice needs no name of its own.
func quantAVX512() quantTable {
	if cpu.X86.HasAVX512VNNI {
		return quantVNNI
	}
	return quantAVX2
}
