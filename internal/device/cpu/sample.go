package cpu

import (
	"cmp"
	"math"
	"slices"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

// chunkLength is the number of logits that share a maximum or a partial sum,
// which lets scalar loops skip most of a vocabulary.
const chunkLength = 128

var infinity = float32(math.Inf(1))

// sampleJob has a task for each token.
type sampleJob struct {
	kernels *kernel.Set
	logits  view
	how     []device.Sampling
	rows    []int // of logits, for each of how
	out     []device.Token
	threads []sampler
}

// sampler is one thread's scratch, for one row at a time. It never sorts the
// vocabulary: a cut is found by bisecting on the logit at which it falls. A NaN
// logit is never picked, unless all are NaN.
type sampler struct {
	kernels *kernel.Set
	logits  []float32
	best    float32   // the largest logit
	maxima  []float32 // by chunk
	weights []float32
	// The tokens still in the running, in order of id.
	ids  []int32
	kept []float32 // their logits

	adjuster adjuster
	_        [cacheLine]byte
}

// Sample implements device.Device.
func (d *Device) Sample(out []device.Token, logits device.Tensor, how []device.Sampling) {
	j := &d.sampling
	j.logits, j.how, j.out, j.rows = d.view(logits), how, out, j.rows[:0]
	row, adjusted := -1, false
	for i := range how {
		if !how[i].SameRow {
			row++
		}
		j.rows, adjusted = append(j.rows, row), adjusted || adjusts(&how[i])
	}
	require(len(out) == len(how) && row+1 == logits.Rows, "Sample: lengths differ")
	for i := range j.threads {
		s := &j.threads[i]
		s.kernels, s.maxima = j.kernels, resize(s.maxima, ceilDiv(logits.Cols, chunkLength))
		s.weights, s.ids, s.kept = resize(s.weights, logits.Cols), resize(s.ids, logits.Cols), resize(s.kept, logits.Cols)
		if adjusted {
			s.adjuster.reserve(logits.Cols)
		}
	}
	d.pool.Run(j, len(how))
}

func (j *sampleJob) Do(thread, task int) {
	s, how, token, row := &j.threads[thread], &j.how[task], &j.out[task], j.logits.row(j.rows[task])
	*token = device.Token{}
	switch {
	case how.ScoreLast:
		s.load(row)
		token.ID = how.Past[len(how.Past)-1]
	case adjusts(how):
		s.load(s.adjuster.apply(row, how))
		token.ID = s.pick(how)
		if how.LogProbs {
			s.load(row)
		}
	default:
		s.load(row)
		token.ID = s.pick(how)
	}
	if how.LogProbs {
		s.describe(token, min(how.Alternatives, device.MaxAlternatives))
	}
}

func (s *sampler) load(logits []float32) {
	s.logits = logits
	for i := range s.maxima {
		s.maxima[i] = s.kernels.Max(chunk(s.logits, i))
	}
	s.best = s.kernels.Max(s.maxima)
}

func chunk(values []float32, i int) []float32 {
	return values[i*chunkLength : min((i+1)*chunkLength, len(values))]
}

func (s *sampler) pick(how *device.Sampling) int32 {
	if !(how.Temperature > 0) || s.best == infinity || s.best == -infinity {
		i := slices.Index(s.maxima, s.best)
		return int32(i*chunkLength + max(0, slices.Index(chunk(s.logits, i), s.best)))
	}
	scale := min(max(1/how.Temperature, 1e-30), 1e30) // so that no product is 0 times infinity
	hasTopK, hasTopP := how.TopK > 0 && how.TopK < len(s.logits), how.TopP < 1
	var total float32
	if hasTopK {
		s.keepLikeliest(how.TopK)
		total = s.weigh(s.kept, scale)
	} else {
		total = s.weigh(s.logits, scale)
		if !hasTopP {
			return int32(s.draw(dropLight(s.weights[:len(s.logits)], how.MinP), noise(how)))
		}
		s.keepAtLeast(s.floorUnder(how.TopP*total, scale))
		s.weigh(s.kept, scale)
	}
	if hasTopP {
		s.keepMass(how.TopP * total)
	}
	return s.ids[s.draw(dropLight(s.weights[:len(s.kept)], how.MinP), noise(how))]
}

// dropLight zeroes the weights below least. The best token weighs 1.
func dropLight(weights []float32, least float32) []float32 {
	if least > 0 {
		for i, weight := range weights {
			if weight < least {
				weights[i] = 0
			}
		}
	}
	return weights
}

// weigh sets the weights to unnormalized probabilities, and returns their sum.
func (s *sampler) weigh(logits []float32, scale float32) float32 {
	const run = 16 * chunkLength // a longer float32 sum would lose the lightest
	var total float64
	for from := 0; from < len(logits); from += run {
		to := min(from+run, len(logits))
		total += float64(s.kernels.ExpSum(s.weights[from:to], logits[from:to], s.best, scale))
	}
	return float32(total)
}

// floorUnder finds, in a few passes, a logit above which the weights reach a mass.
func (s *sampler) floorUnder(mass, scale float32) float32 {
	for depth := float32(2); depth < -kernel.ExpFloor; depth *= 1.5 {
		if floor := s.best - depth/scale; s.kernels.SumAtLeast(s.logits, s.weights[:len(s.logits)], floor) >= mass {
			return floor
		}
	}
	return -infinity
}

func (s *sampler) keepAtLeast(floor float32) {
	ids, kept, count := s.ids[:len(s.logits)], s.kept[:len(s.logits)], 0
	for i, largest := range s.maxima {
		if largest < floor {
			continue
		}
		for offset, logit := range chunk(s.logits, i) {
			ids[count], kept[count] = int32(i*chunkLength+offset), logit
			if logit >= floor {
				count++
			}
		}
	}
	s.ids, s.kept = ids[:count], kept[:count]
}

// keepLikeliest keeps k tokens, preferring lower ids among equals.
func (s *sampler) keepLikeliest(k int) {
	// k chunks reach this floor, so at least k tokens do.
	s.keepAtLeast(highestFloor(func(floor float32) bool { return s.kernels.CountAtLeast(s.maxima, floor) >= k }))
	floor := highestFloor(func(floor float32) bool { return s.kernels.CountAtLeast(s.kept, floor) >= k })
	ties, count := k-s.kernels.CountAtLeast(s.kept, math.Nextafter32(floor, infinity)), 0
	for i, logit := range s.kept {
		if logit == floor {
			ties--
		}
		if logit > floor || logit == floor && ties >= 0 {
			s.ids[count], s.kept[count] = s.ids[i], logit
			count++
		}
	}
	s.ids, s.kept = s.ids[:count], s.kept[:count]
}

// keepMass zeroes the weights of all but the fewest tokens that reach a mass,
// preferring lower ids among equals.
func (s *sampler) keepMass(mass float32) {
	weights := s.weights[:len(s.kept)]
	mass = max(mass, 1) // the best token weighs 1, and always stays
	floor := highestFloor(func(floor float32) bool { return s.kernels.SumAtLeast(s.kept, weights, floor) >= mass })
	sum := float64(s.kernels.SumAtLeast(s.kept, weights, math.Nextafter32(floor, infinity)))
	for i, logit := range s.kept {
		if logit == floor && sum < float64(mass) {
			sum += float64(weights[i])
		} else if logit <= floor {
			weights[i] = 0
		}
	}
}

// highestFloor is the largest float32 that passes a test which all lower ones
// pass too, or -Inf if none does.
func highestFloor(passes func(floor float32) bool) float32 {
	const infinityBits = 0x7f800000
	// Floats are ordered as their bits are, read as a sign and a magnitude.
	value := func(rank int64) float32 {
		if rank < 0 {
			return -math.Float32frombits(uint32(-rank))
		}
		return math.Float32frombits(uint32(rank))
	}
	low, high := int64(-infinityBits), int64(infinityBits)
	for low < high {
		if middle := (low + high + 1) >> 1; passes(value(middle)) {
			low = middle
		} else {
			high = middle - 1
		}
	}
	return value(low)
}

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

// describe fills in the log-probabilities. They are never NaN or infinite, so
// that they can be written as JSON.
func (s *sampler) describe(token *device.Token, alternatives int) {
	logTotal := float32(math.Log(float64(max(1, s.weigh(s.logits, 1)))))
	logProb := func(logit float32) float32 {
		if logit == s.best {
			return 0 - logTotal
		}
		if p := logit - s.best - logTotal; p >= -math.MaxFloat32 {
			return p
		}
		return -math.MaxFloat32
	}
	logit := s.logits[token.ID]
	token.LogProb = logProb(logit)
	token.Rank = int32(1 + s.kernels.CountAtLeast(s.logits[:token.ID], logit))
	if logit < s.best {
		token.Rank += int32(s.kernels.CountAtLeast(s.logits[token.ID:], math.Nextafter32(logit, infinity)))
	}
	if alternatives < 1 {
		return
	}
	s.keepLikeliest(alternatives)
	token.Count = int32(min(alternatives, len(s.ids)))
	top := token.Top()
	for i := range top {
		top[i].ID = s.ids[i]
	}
	slices.SortStableFunc(top, func(a, b device.Candidate) int { return cmp.Compare(s.logits[b.ID], s.logits[a.ID]) })
	for i := range top {
		top[i].LogProb = logProb(s.logits[top[i].ID])
	}
}
