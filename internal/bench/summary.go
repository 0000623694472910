package bench

import "slices"

// tpotMs is the mean time for each token after the first, if there were any.
func (s Sample) tpotMs() (float64, bool) {
	if s.OutputTokens < 2 {
		return 0, false
	}
	return (s.TotalMs - s.TTFTMs) / float64(s.OutputTokens-1), true
}

func (l Limits) keptBy(s Sample) bool {
	within := func(value, limit float64) bool { return limit == 0 || value <= limit }
	tpot, _ := s.tpotMs()
	return s.Error == "" && within(s.TTFTMs, l.TTFTMs) && within(spreadOf(s.GapsMs).P99, l.ITLMs) &&
		within(tpot, l.TPOTMs) && within(s.TotalMs, l.TotalMs)
}

func summarize(samples []Sample) Summary {
	sum := Summary{Requests: len(samples)}
	var ttft, itl, tpot, total, late []float64
	goodTokens := 0
	for _, s := range samples {
		sum.DurationS = max(sum.DurationS, (s.DueMs+s.TotalMs)/1000)
		if s.Error != "" {
			sum.Failed++
			continue
		}
		if s.Good {
			sum.Good++
			goodTokens += s.OutputTokens
		}
		if s.Uncounted {
			sum.Uncounted++
		}
		sum.InputTokens += s.InputTokens
		sum.CachedTokens += s.CachedTokens
		sum.OutputTokens += s.OutputTokens
		ttft, itl, total, late = append(ttft, s.TTFTMs), append(itl, s.GapsMs...), append(total, s.TotalMs), append(late, s.LateMs)
		if ms, ok := s.tpotMs(); ok {
			tpot = append(tpot, ms)
		}
	}
	sum.TTFTMs, sum.ITLMs, sum.TPOTMs, sum.TotalMs, sum.LateMs = spreadOf(ttft), spreadOf(itl), spreadOf(tpot), spreadOf(total), spreadOf(late)
	if sum.DurationS > 0 {
		perSecond := func(n int) float64 { return float64(n) / sum.DurationS }
		sum.RequestsPerS = perSecond(sum.Requests - sum.Failed)
		sum.InputTokensPerS, sum.OutputTokensPerS = perSecond(sum.InputTokens), perSecond(sum.OutputTokens)
		sum.GoodputPerS, sum.GoodTokensPerS = perSecond(sum.Good), perSecond(goodTokens)
	}
	return sum
}

func spreadOf(values []float64) Spread {
	if len(values) == 0 {
		return Spread{}
	}
	sorted := slices.Sorted(slices.Values(values))
	last, total := len(sorted)-1, 0.0
	for _, v := range sorted {
		total += v
	}
	at := func(share float64) float64 {
		rank := share * float64(last)
		below := int(rank)
		return sorted[below] + (rank-float64(below))*(sorted[min(below+1, last)]-sorted[below])
	}
	return Spread{Count: len(sorted), Mean: total / float64(len(sorted)), P50: at(0.5), P90: at(0.9), P99: at(0.99), Max: sorted[last]}
}
