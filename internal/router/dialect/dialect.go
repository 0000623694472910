// Package dialect is what the router says to workers and reads from them, as far as that is the
// same for every engine: the client's request, errors, usage, and the merging of replies.
// What differs is behind [Dialect], in a package for each engine.
//
// All of them edit raw JSON, so fields that the router does not own keep their bytes and
// their order. Connections, and the order of the calls, are left to the router.
package dialect

import (
	"net/http"

	"baton/internal/api"
)

// Dialect is one engine's protocol.
type Dialect interface {
	Rules() *Rules
	// Prepare checks a request that generates text, and splits it as the protocol
	// needs. Paired says that the fleet has context workers.
	Prepare(r *Request, paired bool) error
	// ParseInfo reads what a worker answered at one of the InfoPaths.
	ParseInfo(body []byte) Profile
	// CheckFit says why a worker cannot play a part, if so.
	CheckFit(Profile, Part) error
	// Begin starts an attempt at a prompt.
	Begin(*Prompt, ID) Attempt
}

// Rules are the facts about an engine that the router's one flow goes by.
type Rules struct {
	// Endpoints are the routes that generate text.
	Endpoints []api.Endpoint
	// InfoPaths are where a worker describes itself. The first that exists counts.
	InfoPaths []string
	// Owned are the request's members that the router takes out, besides those of every dialect.
	Owned []string
	// Together says that the two legs must be sent at once, since each waits for the other.
	Together bool
	// Standalone says that a generation worker can always read a prompt itself.
	Standalone bool
	// SlowHealth says that a healthy worker takes a second or two to say so.
	SlowHealth bool
	// Priority maps a request's priority to the router's scale, from 0 to 1 for the most urgent.
	Priority func(float64) float64
	// Trial is a completions request for one token. If it names no model, the router adds the workers'.
	Trial string
}

// Part is what a worker is asked to be.
type Part struct {
	Context bool
	// Paired says that the fleet has context workers, and Together that both legs are sent at once.
	Paired, Together bool
}

// Profile is what a worker has told of itself. Each dialect fills in its own.
type Profile struct {
	// Old is a worker that has none of the InfoPaths.
	Old bool
	// MaxBatchSize is how many sequences it decodes at once, or 0 if it does not say.
	MaxBatchSize int
	// Rendezvous is the JSON that tells a generation worker where to wait for its KV.
	Rendezvous string
	// Mode is the one role that it was started for, in its engine's words.
	Mode          string
	BootstrapPort int
}

// Peer is the worker of one leg.
type Peer struct {
	Profile
	Address string
	// Rank is the data-parallel rank that was picked. It counts only if there are several Ranks.
	Rank, Ranks int
	// PackIDs asks a context worker for a chat's ids in base64.
	PackIDs bool
	// IDsSuffice is a generation worker that reads no messages once it has a chat's ids, as Baton's are.
	IDsSuffice bool
}

// ID names an attempt to its workers, in whichever form they take. No other attempt has either.
type ID struct {
	Number int64
	Name   string
}

// Call is a request to a worker. The caller may add to its header, which may be nil.
type Call struct {
	Body   api.Object
	Header http.Header
}

// Attempt writes the calls of one try at a prompt, and reads what comes back. Either WholeCall
// is made, or else ContextCall and then GenerationCall, which may be repeated for another worker.
type Attempt interface {
	// WholeCall asks one worker for the whole answer.
	WholeCall(to Peer) Call
	// ContextCall asks a worker to read the prompt. If the legs go together, GenerationCall
	// does not wait for TakeAnswer, and may run beside it.
	ContextCall(to Peer, together bool) Call
	// TakeAnswer reads all that the context worker sent with a status of 200. An
	// *api.Error is one that the worker itself has told.
	TakeAnswer(body []byte) (*Outcome, error)
	GenerationCall(to Peer) (Call, error)
	// Amend returns a generation worker's answer or chunk as the client is to get it, or
	// nil if that is as it came. It runs for every chunk, and nearly all fail a quick test.
	Amend(reply []byte) ([]byte, error)
}

// Outcome is what a context worker's answer means for the rest of the flow.
type Outcome struct {
	// Whole is the client's answer if the first tokens ended every choice, or else nil.
	Whole []byte
	// Unheld says that the worker kept no KV, so the generation worker will read the prompt again.
	Unheld bool
	// Release, unless it is nil, writes the call with which any generation worker frees the
	// KV. It must not be sent once a GenerationCall may have arrived.
	Release func() Call
	Usage   Usage
	// ContextID is the worker's number for the request, or 0.
	ContextID int64
	// PromptIDs is the prompt as the worker tokenized it, or nil.
	PromptIDs []int32
	// PacksIDs says that the worker can return ids in base64.
	PacksIDs bool
}
