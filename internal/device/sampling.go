package device

// MaxAlternatives is the most alternatives that a token can report.
const MaxAlternatives = 20

// Sampling says how to pick one token. The logits are changed by Bias, the
// penalties, Banned and Constraint, in that order, and then cut by Temperature, TopK,
// TopP and MinP. The noise is a function of Seed, Choice and the length of Past alone,
// so any worker can continue any request.
type Sampling struct {
	Temperature float32 // 0 picks the likeliest token, and of equals the lowest id
	TopK        int     // 0 is off
	TopP        float32 // in (0, 1]
	MinP        float32 // drops tokens less than this many times as likely as the best

	Bias      []Bias
	Penalties Penalties
	Banned    []int32
	// Constraint may be nil. Where it allows only banned tokens, they are not banned.
	Constraint Constraint

	Seed   uint64
	Choice int
	Past   []int32 // the prompt, and what has been generated

	LogProbs     bool // fill in LogProb, Rank and Alternatives
	Alternatives int  // at most MaxAlternatives

	// ScoreLast picks nothing: the token is the last of Past, which the row has not seen.
	ScoreLast bool
	// SameRow draws from the row that the previous Sampling drew from.
	SameRow bool
}

// Constraint limits the next token by those before it.
type Constraint interface {
	// Allow sets bit id%64 of word id/64 for each token that may follow past, and clears the others.
	Allow(mask []uint64, past []int32)
}

// Bias is added to one token's logit.
type Bias struct {
	ID    int32
	Value float32
}

// Penalties make the tokens of Sampling.Past less likely. The zero value is none.
type Penalties struct {
	// Repetition divides their positive logits, and multiplies the negative. 0 and 1 are off.
	Repetition float32
	// Presence is taken off once, and Frequency for each time, counting from position From on.
	Presence, Frequency float32
	From                int
}

// Candidate is a token and its log-probability under the model, before anything
// in Sampling changed the logits.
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
