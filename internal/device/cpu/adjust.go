package cpu

import "baton/internal/device"

// adjuster applies biases, penalties and bans to a copy of a row, since several
// choices may draw from one row, and log-probabilities are the model's own.
type adjuster struct {
	logits []float32
	// counts is zero between calls. During one it is, for each token of the past,
	// one more than the times that count for the presence and frequency penalties.
	counts []int32
}

func penalizes(p *device.Penalties) bool {
	return p.Repetition != 0 && p.Repetition != 1 || p.Presence != 0 || p.Frequency != 0
}

func adjusts(how *device.Sampling) bool {
	return len(how.Bias) > 0 || len(how.Banned) > 0 || penalizes(&how.Penalties)
}

// reserve makes room for a vocabulary of that size.
func (a *adjuster) reserve(size int) {
	a.logits, a.counts = resize(a.logits, size), resize(a.counts, size)
}

// apply ignores ids outside the vocabulary, which some models list as end tokens.
func (a *adjuster) apply(row []float32, how *device.Sampling) []float32 {
	copy(a.logits, row)
	for _, bias := range how.Bias {
		if uint(bias.ID) < uint(len(row)) {
			a.logits[bias.ID] += bias.Value
		}
	}
	if penalizes(&how.Penalties) {
		a.penalize(how.Past, &how.Penalties)
	}
	for _, id := range how.Banned {
		if uint(id) < uint(len(row)) {
			a.logits[id] = -infinity
		}
	}
	return a.logits
}

func (a *adjuster) penalize(past []int32, p *device.Penalties) {
	for position, id := range past {
		a.counts[id] = max(a.counts[id], 1)
		if position >= p.From {
			a.counts[id]++
		}
	}
	for _, id := range past {
		times := a.counts[id] - 1
		if times < 0 {
			continue // done at its first place in the past
		}
		a.counts[id] = 0
		logit := a.logits[id]
		switch {
		case p.Repetition == 0:
		case logit > 0:
			logit /= p.Repetition
		default:
			logit = float32(logit * p.Repetition) // converted, so that no compiler fuses it
		}
		if times > 0 {
			logit -= p.Presence + float32(p.Frequency*float32(times))
		}
		a.logits[id] = logit
	}
}
