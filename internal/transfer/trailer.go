package transfer

import (
	"cmp"
	"math"

	"baton/internal/device"
)

// Result is what the context worker made of the prompt, besides its KV.
type Result struct {
	First  []device.Token // of each choice
	Scores []device.Token // of the prompt's tokens after the first, if they were asked for
	Draft  []int32        // a guess at what follows the first choice's token
	Seed   uint64
	// CachedTokens is the part of the prompt that it did not have to compute.
	CachedTokens int
}

type trailer struct {
	Choices []scoredToken `json:"choices"`
	Scores  []scoredToken `json:"scores,omitempty"`
	Draft   []int32       `json:"draft_tokens,omitempty"`
	Seed    uint64        `json:"seed"`
	Cached  int           `json:"cached_tokens"`
}

// maxScoredTokenBytes is more than the JSON of any scoredToken.
const maxScoredTokenBytes = 64 * (device.MaxAlternatives + 2)

type scoredToken struct {
	Token        candidate   `json:"token"`
	Rank         int32       `json:"rank"`
	Alternatives []candidate `json:"alternatives"`
}

// candidate carries the bits of its float32, since JSON has no infinity.
type candidate struct {
	ID          int32  `json:"id"`
	LogProbBits uint32 `json:"logprob_bits"`
}

func toCandidate(c device.Candidate) candidate {
	return candidate{ID: c.ID, LogProbBits: math.Float32bits(c.LogProb)}
}

func (c candidate) decode() device.Candidate {
	return device.Candidate{ID: c.ID, LogProb: math.Float32frombits(c.LogProbBits)}
}

func newTrailer(result Result) trailer {
	return trailer{Choices: encodeTokens(result.First), Scores: encodeTokens(result.Scores), Draft: result.Draft, Seed: result.Seed, Cached: result.CachedTokens}
}

func (t trailer) result() (Result, error) {
	first, firstErr := decodeTokens(t.Choices)
	scores, scoresErr := decodeTokens(t.Scores)
	return Result{First: first, Scores: scores, Draft: t.Draft, Seed: t.Seed, CachedTokens: t.Cached}, cmp.Or(firstErr, scoresErr)
}

func encodeTokens(tokens []device.Token) []scoredToken {
	encoded := make([]scoredToken, len(tokens))
	for i := range tokens {
		encoded[i] = scoredToken{Token: toCandidate(tokens[i].Candidate), Rank: tokens[i].Rank}
		for _, alternative := range tokens[i].Top() {
			encoded[i].Alternatives = append(encoded[i].Alternatives, toCandidate(alternative))
		}
	}
	return encoded
}

func decodeTokens(encoded []scoredToken) (tokens []device.Token, err error) {
	for _, e := range encoded {
		if len(e.Alternatives) > device.MaxAlternatives {
			return nil, Errorf(Corrupt, "a token of the trailer has %d alternatives, limit is %d", len(e.Alternatives), device.MaxAlternatives)
		}
		token := device.Token{Candidate: e.Token.decode(), Rank: e.Rank, Count: int32(len(e.Alternatives))}
		for i, alternative := range e.Alternatives {
			token.Alternatives[i] = alternative.decode()
		}
		tokens = append(tokens, token)
	}
	return tokens, nil
}
