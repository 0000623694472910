package speculate

import "slices"

// Options say who drafts, and how much. None of them changes any token.
type Options struct {
	Drafter  Drafter // nil for plain decoding
	MaxDraft int
	// Schedule maps a number of running sequences to the longest draft from there on.
	Schedule map[int]int
	// MaxConcurrency is the most running sequences at which any drafts. 0 is no bound.
	MaxConcurrency int
	// Fixed checks every draft in full, however unlikely.
	Fixed bool
}

// stepRows is what a step costs before its first row, in rows: on a CPU, reading
// the weights takes about as long as multiplying this many rows by them.
const stepRows = 4

// Speculator asks a drafter for the drafts that pay.
type Speculator struct {
	options    Options
	thresholds []int // the keys of the schedule, in order
	vocabulary int
	weights    func(rows int) float64
}

// New returns nil if the options have no drafter. weights is how many a step of the target reads.
func New(options Options, vocabulary int, weights func(rows int) float64) *Speculator {
	if options.Drafter == nil {
		return nil
	}
	s := &Speculator{options: options, vocabulary: vocabulary, weights: weights}
	for running := range options.Schedule {
		s.thresholds = append(s.thresholds, running)
	}
	slices.Sort(s.thresholds)
	return s
}

// Longest is the longest draft that the options allow while so many sequences run.
func (s *Speculator) Longest(running int) int {
	if most := s.options.MaxConcurrency; most > 0 && running > most {
		return 0
	}
	longest := s.options.MaxDraft
	for _, threshold := range s.thresholds {
		if running >= threshold {
			longest = min(s.options.Schedule[threshold], s.options.MaxDraft)
		}
	}
	return longest
}

// breakEven is the chance of acceptance at which a draft token adds as much to a step's tokens as to its time.
func (s *Speculator) breakEven(running int) float64 {
	return float64(running)*(s.stepTime(running+1)/s.stepTime(running)-1) + s.options.Drafter.Cost()
}

// stepTime counts in rows. With experts, each row also brings weights of its own to read.
func (s *Speculator) stepTime(rows int) float64 {
	return stepRows*s.weights(rows)/s.weights(1) + float64(rows)
}

// Draft renews the guess of each of a step's sequences. Their Want comes as the most tokens that they could use.
func (s *Speculator) Draft(step *Step, guesses []*Guess, running int) {
	longest, least := s.Longest(running), s.breakEven(running)
	for i, g := range guesses {
		seq := &step.Sequences[i]
		g.judge(seq.Tokens)
		if seq.Want = min(seq.Want, longest); !s.options.Fixed && s.options.Drafter.Cost() > 0 {
			seq.Want = g.order(least, seq.Want)
		}
		seq.Draft = g.tokens[:0:seq.Want]
	}
	s.options.Drafter.Draft(step)
	for i, g := range guesses {
		seq := &step.Sequences[i]
		if seq.Want == 0 {
			continue
		}
		g.set(len(seq.Tokens), s.usable(seq.Draft, seq.Want), gradeOf(seq.Matched))
		if !s.options.Fixed && s.options.Drafter.Cost() == 0 {
			g.worth = g.likely(g.grade, least, g.length)
		}
	}
}

// Adopt makes another worker's draft the guess for a sequence of that length.
func (s *Speculator) Adopt(g *Guess, length int, draft []int32, running int) {
	g.set(length, s.usable(draft, s.Longest(running)), 0)
}

// usable cuts a draft to a limit, and before any id that the target lacks.
func (s *Speculator) usable(draft []int32, limit int) []int32 {
	for i, id := range draft {
		if i == limit || id < 0 || int(id) >= s.vocabulary {
			return draft[:i]
		}
	}
	return draft
}
