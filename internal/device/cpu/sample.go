package cpu

import (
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
