package cpu

import (
	"math/bits"
	"slices"

	"baton/internal/device"
)

// adjuster applies biases, penalties, bans and masks to a copy of a row, since several
// choices may draw from one row, and log-probabilities are the model's own.
type adjuster struct {
	logits []float32
	// counts is zero between calls. During one it is, for each token of the past,
	// one more than the times that count for the presence and frequency penalties.
	counts []int32
	mask   []uint64
}

func penalizes(p *device.Penalties) bool {
	return p.Repetition != 0 && p.Repetition != 1 || p.Presence != 0 || p.Frequency != 0
}

func adjusts(how *device.Sampling) bool {
	return len(how.Bias) > 0 || len(how.Banned) > 0 || how.Constraint != nil || penalizes(&how.Penalties)
}

// reserve makes room for a vocabulary of that size.
func (a *adjuster) reserve(size int) {
	a.logits, a.counts, a.mask = resize(a.logits, size), resize(a.counts, size), resize(a.mask, ceilDiv(size, 64))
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
	if how.Constraint != nil {
		a.constrain(how)
		return a.logits
	}
	for _, id := range how.Banned {
		if uint(id) < uint(len(row)) {
			a.logits[id] = -infinity
		}
	}
	return a.logits
}

func (a *adjuster) constrain(how *device.Sampling) {
	how.Constraint.Allow(a.mask, how.Past)
	for _, id := range how.Banned {
		if uint(id) < uint(len(a.logits)) {
			a.mask[id/64] &^= 1 << (id % 64)
		}
	}
	if len(how.Banned) > 0 && slices.Max(a.mask) == 0 {
		how.Constraint.Allow(a.mask, how.Past)
	}
	for i, allowed := range a.mask {
		logits := a.logits[64*i : min(64*i+64, len(a.logits))]
		if allowed == 0 {
			copy(logits, impossible)
			continue
		}
		for rest := ^allowed; rest != 0 && bits.TrailingZeros64(rest) < len(logits); rest &= rest - 1 {
			logits[bits.TrailingZeros64(rest)] = -infinity
		}
	}
}

// impossible is the logits of one word of a mask that allows nothing, as most words do outside strings.
var impossible = slices.Repeat([]float32{-infinity}, 64)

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
