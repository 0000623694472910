package policy

import (
	"crypto/sha256"
	"encoding/binary"

	"baton/internal/blockhash"
)

// maxTrailBlocks bounds the hashes of all sessions together, to about 100 MB.
// MaxSessions alone would not, since a prompt can be of any length.
const maxTrailBlocks = 1 << 21

// Trail is a prompt's tokens or code points, as a chain of hashes.
type Trail struct {
	hashes           []uint64
	length, perBlock int
}

// NewTrail hashes content in blocks, of which the last may be short.
func NewTrail(content []int32, perBlock int, salt string) Trail {
	content = content[:min(len(content), maxTrailBlocks/16*perBlock)] // one prompt must not push out all others
	return Trail{blockhash.Prompt(content, perBlock, salt), len(content) - 1, perBlock}
}

// share is the part of the content that lies in its first blocks.
func (t Trail) share(blocks int) float64 {
	return float64(min(blocks*t.perBlock, t.length)) / float64(t.length)
}

// Conversation keeps each conversation on one worker, and gives a new one to the
// worker whose live prompts are shortest.
type Conversation struct {
	// MatchThreshold is the share of its content that a request without an id must
	// exceed to join an earlier conversation.
	MatchThreshold float64
	MaxSessions    int

	turn      rotation
	sessions  recent[sessionKey, *session]
	byHash    map[uint64]*session // the latest to have sent that prefix
	blocks    int                 // in all sessions
	anonymous uint64              // sessions begun without an id
}

// sessionKey has a fixed size, however long the client's id is.
type sessionKey [sha256.Size]byte

type session struct {
	key     sessionKey
	address string
	hashes  []uint64 // of its latest request
}

// Choose implements Policy.
func (p *Conversation) Choose(r *Request, candidates []Candidate) int {
	s := p.sessionOf(r)
	picked := find(candidates, s.address)
	if picked < 0 {
		picked = p.turn.best(candidates, bySize)
	}
	s.address = candidates[picked].Address
	p.remember(s, r.Trail.hashes)
	return picked
}

// sessionOf returns the request's session, or a new one without a worker.
func (p *Conversation) sessionOf(r *Request) *session {
	if r.Conversation != "" {
		key := sha256.Sum256([]byte(r.Conversation))
		if s, known := p.sessions.get(key); known {
			return s
		}
		return &session{key: key}
	}
	// A hash stands for all before it, so the deepest that is known is the longest match.
	for blocks := len(r.Trail.hashes); blocks > 0 && r.Trail.share(blocks) > p.MatchThreshold; blocks-- {
		if s, known := p.byHash[r.Trail.hashes[blocks-1]]; known {
			return s
		}
	}
	p.anonymous++
	s := &session{}
	binary.LittleEndian.PutUint64(s.key[:], p.anonymous)
	return s
}

func (p *Conversation) remember(s *session, hashes []uint64) {
	if p.byHash == nil {
		p.byHash = map[uint64]*session{}
	}
	p.forgetTrail(s)
	s.hashes = hashes
	p.blocks += len(hashes)
	for _, hash := range hashes {
		p.byHash[hash] = s
	}
	p.sessions.put(s.key, s)
	for p.sessions.len() > p.MaxSessions || p.blocks > maxTrailBlocks {
		p.forgetTrail(p.sessions.dropOldest())
	}
}

func (p *Conversation) forgetTrail(s *session) {
	p.blocks -= len(s.hashes)
	for _, hash := range s.hashes {
		if p.byHash[hash] == s {
			delete(p.byHash, hash)
		}
	}
}
