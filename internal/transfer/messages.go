package transfer

import (
	"fmt"
	"math"

	"baton/internal/device"
)

type kind byte

const (
	kindHello kind = iota + 1
	kindRefusal
	kindOpen
	kindRenew
	kindWant
	kindPiece
	kindTrailer
	kindAcknowledge
	lastKind = kindAcknowledge
)

type hello struct {
	Ticket      Ticket      `json:"ticket"`
	Version     int         `json:"version"`
	Fingerprint Fingerprint `json:"fingerprint"`
	KVType      string      `json:"kv_type"`
	Layers      int         `json:"layers"`
	Heads       int         `json:"heads"`
	HeadSize    int         `json:"head_size"`
}

type refusal struct {
	Reason string `json:"reason"`
}

type open struct {
	Prompt      []int32 `json:"prompt"`
	LeaseMillis int64   `json:"lease_ms"`
}

// positions is the range [From, To).
type positions struct {
	From int `json:"from"`
	To   int `json:"to"`
}

// want has a range for each cache group. Every model so far has one group.
type want struct {
	Groups []positions `json:"groups"`
}

// piece announces the KV bytes that follow it. Pieces of different layers may
// be interleaved, but each layer's positions ascend without a gap.
type piece struct {
	Layer     int       `json:"layer"`
	Positions positions `json:"positions"`
	Checksum  uint32    `json:"crc32c"`
}

// maxPieceBytes keeps a piece in the CPU's cache between its copy and its checksum.
const maxPieceBytes = 256 << 10

func tokensPerPiece(layout device.CacheLayout) int {
	return max(1, maxPieceBytes/layout.WireBytesPerToken())
}

// trailer has the first token of each choice.
type trailer struct {
	Choices []firstToken `json:"choices"`
}

type firstToken struct {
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

func newTrailer(first device.Token) trailer {
	choice := firstToken{Token: toCandidate(first.Candidate), Rank: first.Rank}
	for _, alternative := range first.Top() {
		choice.Alternatives = append(choice.Alternatives, toCandidate(alternative))
	}
	return trailer{Choices: []firstToken{choice}}
}

func (t trailer) first() (device.Token, error) {
	if len(t.Choices) != 1 {
		return device.Token{}, fmt.Errorf("the trailer has %d choices, want 1", len(t.Choices))
	}
	choice := t.Choices[0]
	if len(choice.Alternatives) > device.MaxAlternatives {
		return device.Token{}, fmt.Errorf("the trailer has %d alternatives, limit is %d", len(choice.Alternatives), device.MaxAlternatives)
	}
	first := device.Token{Candidate: choice.Token.decode(), Rank: choice.Rank, Count: int32(len(choice.Alternatives))}
	for i, alternative := range choice.Alternatives {
		first.Alternatives[i] = alternative.decode()
	}
	return first, nil
}
