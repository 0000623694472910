package speculate

import "math/bits"

// Guess is one sequence's latest draft, and how its drafts have fared. The zero value has none.
type Guess struct {
	tokens [MaxDraft]int32
	after  int // the length of the sequence that they continue
	length int
	worth  int // of length, those that are worth a row
	grade  int

	surprise [grades]float64 // how far the chance of a token's being right is from its prior
	rested   int             // steps since a drafter with a cost was last asked
	probes   int             // times in a row that it was asked only to see whether it has improved
}

// A draft's grade is the bit length of Sequence.Matched, so a network's drafts have grade 0.
const grades = 5

// priors is the chance that a token is right if those before it are, until a sequence shows otherwise.
var priors = [grades]float64{0.8, 0.1, 0.35, 0.6, 0.85}

// learningRate makes a chance follow about the last seven tokens.
const learningRate = 0.15

func gradeOf(matched int) int { return min(bits.Len(uint(matched)), grades-1) }

// Offer is the draft to check after a sequence of that length.
func (g *Guess) Offer(length int) []int32 {
	if length != g.after {
		return nil
	}
	return g.tokens[:g.worth]
}

func (g *Guess) set(after int, draft []int32, grade int) {
	g.after, g.grade = after, grade
	g.length = copy(g.tokens[:], draft)
	g.worth = g.length
}

func (g *Guess) chance(grade int) float64 { return priors[grade] + g.surprise[grade] }

// judge compares the draft with the tokens that came, whether or not it was given rows.
func (g *Guess) judge(tokens []int32) {
	if len(tokens) <= g.after {
		return
	}
	for i, token := range tokens[g.after:min(len(tokens), g.after+g.length)] {
		if token != g.tokens[i] {
			g.surprise[g.grade] -= learningRate * g.chance(g.grade)
			break
		}
		g.surprise[g.grade] += learningRate * (1 - g.chance(g.grade))
	}
	g.length, g.worth = 0, 0
}

// likely is how many tokens of a draft, up to limit, are accepted with more than the least chance.
func (g *Guess) likely(grade int, least float64, limit int) (tokens int) {
	for all := g.chance(grade); tokens < limit && all > least; all *= g.chance(grade) {
		tokens++
	}
	return tokens
}

// The steps between probes double from the first of these to the second.
const shortestRest, longestRest = 16, 256

// order is how many tokens to ask of a drafter that has a cost.
func (g *Guess) order(least float64, limit int) int {
	if tokens := g.likely(0, least, limit); tokens > 0 || least >= 1 || limit == 0 {
		g.rested, g.probes = 0, 0
		return tokens
	}
	if g.rested++; g.rested < shortestRest<<g.probes {
		return 0
	}
	if g.rested = 0; shortestRest<<g.probes < longestRest {
		g.probes++
	}
	return 1
}
