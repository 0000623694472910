package device

// MaxAlternatives is the most alternatives that a token can report.
const MaxAlternatives = 20

// Sampling says how to pick one token. The noise is a function of Seed, Choice
// and Position alone, so any worker can continue any request.
type Sampling struct {
	Temperature float32 // 0 picks the likeliest token, and of equals the lowest id
	TopK        int     // 0 is off
	TopP        float32 // in (0, 1]; applied after Temperature and TopK

	Seed     uint64
	Choice   int
	Position int // of the token being picked

	LogProbs     bool // fill in LogProb, Rank and Alternatives
	Alternatives int  // at most MaxAlternatives
}

// Candidate is a token and its log-probability under the model, before
// temperature, top-k and top-p.
type Candidate struct {
	ID      int32
	LogProb float32
}

// Token is a sampled token. All but ID is zero unless Sampling.LogProbs was set.
type Token struct {
	Candidate
	Rank         int32 // 1 is the likeliest
	Count        int32 // of Alternatives in use
	Alternatives [MaxAlternatives]Candidate
}

// Top lists the likeliest tokens, best first.
func (t *Token) Top() []Candidate { return t.Alternatives[:t.Count] }
