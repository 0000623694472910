package bench

import (
	"fmt"
	"math"
)

const (
	// sweepPrecision is the ratio of a failing rate to a passing one at which a sweep ends.
	sweepPrecision = 1.1
	// A sweep gives up this far from its first rate. Each halving doubles the time of a run.
	sweepFloor, sweepCeiling = 1.0 / 8, 1024
)

// search doubles or halves the rate until one has passed and one has failed, and then closes in.
func (s *SweepOutcome) search(first float64, measure func(Load) (Run, error)) error {
	for rate := first; rate >= first*sweepFloor && rate <= first*sweepCeiling; {
		run, err := measure(Load{Rate: rate})
		switch {
		case err != nil || run.Interrupted:
			return err
		case run.Summary.Failed == run.Summary.Requests:
			return fmt.Errorf("every request failed at %s, so the sweep was stopped", run.load())
		case s.passes(run):
			s.HighestRate = rate
		default:
			s.LowestFailedRate = rate
		}
		switch {
		case s.LowestFailedRate == 0:
			rate *= 2
		case s.HighestRate == 0:
			rate /= 2
		case s.LowestFailedRate/s.HighestRate > sweepPrecision:
			rate = math.Sqrt(s.HighestRate * s.LowestFailedRate)
		default:
			return nil
		}
	}
	return nil
}

func (s SweepOutcome) passes(run Run) bool {
	return float64(run.Summary.Good)/float64(run.Summary.Requests) >= s.Attainment
}
