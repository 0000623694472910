package cpu

import "baton/internal/device"

// draw is the index at which the running sum of weights passes a fraction of their total.
func (s *sampler) draw(weights []float32, fraction float64) int {
	chunks := ceilDiv(len(weights), chunkLength)
	var total float64
	for i := range chunks {
		total += float64(s.kernels.Sum(chunk(weights, i)))
	}
	sum := func(i int) float32 { return s.kernels.Sum(chunk(weights, i)) }
	i, rest := walk(chunks, sum, float64(fraction*total))
	within := chunk(weights, i)
	offset, _ := walk(len(within), func(i int) float32 { return within[i] }, rest)
	return i*chunkLength + offset
}

// walk finds the item that holds a distance, and how far into it that is. If
// rounding carries it past the end, it is the last item with any length.
func walk(items int, length func(int) float32, distance float64) (item int, rest float64) {
	for i := 0; i < items && distance >= 0; i++ {
		if l := float64(length(i)); l > 0 {
			item, rest = i, distance
			distance -= l
		}
	}
	return item, rest
}

// noise is uniform in [0, 1).
func noise(how *device.Sampling) float64 {
	var state uint64
	for _, word := range [...]uint64{how.Seed, uint64(how.Choice), uint64(len(how.Past))} {
		// One round of SplitMix64 for each word.
		state = (state ^ word) + 0x9e3779b97f4a7c15
		state = (state ^ state>>30) * 0xbf58476d1ce4e5b9
		state = (state ^ state>>27) * 0x94d049bb133111eb
		state ^= state >> 31
	}
	return float64(state>>11) * 0x1p-53
}
