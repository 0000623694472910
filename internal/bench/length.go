package bench

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
)

// maxTokens bounds every length, so that a slip of the finger cannot exhaust memory.
const maxTokens = 1 << 22

// A Length is a distribution of token counts. It is a flag's value.
type Length struct {
	low, high int // of a uniform distribution; both are the mean of a log-normal one
	deviation int
}

// Exactly returns the length that is always n.
func Exactly(n int) Length { return Length{low: n, high: n} }

// Set reads N, MIN-MAX (uniform) or MEAN~DEVIATION (log-normal).
func (l *Length) Set(text string) error {
	first, second, kind := text, text, byte('-')
	if i := strings.IndexAny(text, "-~"); i >= 0 {
		first, second, kind = text[:i], text[i+1:], text[i]
	}
	a, errA := strconv.Atoi(first)
	b, errB := strconv.Atoi(second)
	switch {
	case errA != nil || errB != nil || min(a, b) < 1 || max(a, b) > maxTokens || kind == '-' && a > b:
		return fmt.Errorf("write N, MIN-MAX or MEAN~DEVIATION, with whole numbers from 1 to %d", maxTokens)
	case kind == '~':
		*l = Length{low: a, high: a, deviation: b}
	default:
		*l = Length{low: a, high: b}
	}
	return nil
}

func (l Length) String() string {
	switch {
	case l.deviation > 0:
		return fmt.Sprintf("%d~%d", l.low, l.deviation)
	case l.low < l.high:
		return fmt.Sprintf("%d-%d", l.low, l.high)
	}
	return strconv.Itoa(l.low)
}

// Type names the value in the help.
func (Length) Type() string { return "LENGTH" }

func (l Length) draw(rng *rand.Rand) int {
	if l.deviation == 0 {
		return l.low + rng.IntN(l.high-l.low+1)
	}
	relative := float64(l.deviation) / float64(l.low)
	variance := math.Log1p(relative * relative)
	n := float64(l.low) * math.Exp(rng.NormFloat64()*math.Sqrt(variance)-variance/2)
	return int(min(max(math.Round(n), 1), maxTokens))
}

// A Class is one kind of request in a mix.
type Class struct {
	Weight        int
	Input, Output Length
}

// A Mix is kinds of request in proportion to their weights. It is a repeatable flag's value.
type Mix []Class

// Set adds a class that is written WEIGHT:INPUT:OUTPUT.
func (m *Mix) Set(text string) error {
	parts := strings.Split(text, ":")
	weight, err := strconv.Atoi(parts[0])
	if len(parts) != 3 || err != nil || weight < 1 || weight > MaxRequests {
		return fmt.Errorf("write WEIGHT:INPUT:OUTPUT, such as 3:32:64-128, with a weight from 1 to %d", MaxRequests)
	}
	class := Class{Weight: weight}
	for i, length := range []*Length{&class.Input, &class.Output} {
		if err := length.Set(parts[i+1]); err != nil {
			return fmt.Errorf("%q is no length: %w", parts[i+1], err)
		}
	}
	*m = append(*m, class)
	return nil
}

func (m Mix) String() string {
	var parts []string
	for _, c := range m {
		part := fmt.Sprintf("%s tokens in and %s out", c.Input, c.Output)
		if len(m) > 1 {
			part += fmt.Sprintf(" (weight %d)", c.Weight)
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ", ")
}

// Type names the value in the help.
func (Mix) Type() string { return "WEIGHT:INPUT:OUTPUT" }

// deal returns n classes in random order. It keeps to the weights as nearly as
// n allows, which independent draws would not in a short run.
func (m Mix) deal(n int, rng *rand.Rand) []Class {
	total := 0
	for _, c := range m {
		total += c.Weight
	}
	dealt := make([]Class, 0, n)
	sum := 0
	for _, c := range m {
		sum += c.Weight
		for len(dealt) < (n*sum+total/2)/total {
			dealt = append(dealt, c)
		}
	}
	rng.Shuffle(n, func(i, j int) { dealt[i], dealt[j] = dealt[j], dealt[i] })
	return dealt
}
