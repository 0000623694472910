package api

import (
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
)

// StatusHeader carries a Status on every response of a Baton worker whose model is loaded.
const StatusHeader = "Baton-Status"

// LivePath answers 200 unless only a restart can help the worker: also while it loads or drains.
const LivePath = "/health/live"

// RolePath gives a worker's RoleChange on GET, and takes one on PUT.
const RolePath = "/baton/role"

// The values of Status.Role. Whatever its role, a worker serves any kind of request.
const (
	RoleContext    = "context"
	RoleGeneration = "generation"
	RoleAny        = "any" // it was given none
)

// RoleChange is the body of RolePath.
type RoleChange struct {
	Role string `json:"role"`
}

// The codes of a worker's errors about itself.
const (
	CodeDraining  = "worker_draining" // 503: see ErrDraining
	CodeStalled   = "worker_stalled"  // 503 from HealthPath
	CodeQueueFull = "queue_full"      // 429, with Retry-After
)

// ErrDraining is how a draining worker refuses a request, and how it ends one that it
// has no time to finish. That is no failure: the request goes on elsewhere.
var ErrDraining = &Error{Status: http.StatusServiceUnavailable, Code: CodeDraining, Message: "the worker is draining: send the request to another"}

// IsDraining says whether the body of an error, or the data of an error event, is ErrDraining.
func IsDraining(body []byte) bool { return gjson.GetBytes(body, "error.code").Str == CodeDraining }

// Status is what a worker tells routers about itself.
type Status struct {
	Epoch    string // differs for each process
	Role     string
	Draining bool
	// Fingerprint is equal for workers that can share a request. If Kernels and
	// Numerics are equal too, so is every bit of their answers.
	Fingerprint, Kernels, Numerics string
	// Queued is the requests that wait for room in the batch or the KV cache.
	Queued int
	// Stalled is how long the engine has been in a step without finishing a layer.
	// It is 0 when idle, and stays small in a long prefill or behind a long queue.
	Stalled time.Duration
}

// Header is s as the value of StatusHeader.
func (s Status) Header() string {
	return url.Values{
		"epoch": {s.Epoch}, "role": {s.Role}, "draining": {strconv.FormatBool(s.Draining)},
		"fingerprint": {s.Fingerprint}, "kernels": {s.Kernels}, "numerics": {s.Numerics},
		"queued": {strconv.Itoa(s.Queued)}, "stalled_ms": {strconv.FormatInt(s.Stalled.Milliseconds(), 10)},
	}.Encode()
}

// ParseStatus reads a response's StatusHeader, if it has one. What is unknown or
// malformed in it is skipped, so that versions can mix.
func ParseStatus(header http.Header) (_ Status, ok bool) {
	values, _ := url.ParseQuery(header.Get(StatusHeader))
	queued, _ := strconv.ParseUint(values.Get("queued"), 10, 31)
	stalled, _ := strconv.ParseUint(values.Get("stalled_ms"), 10, 40)
	s := Status{
		Epoch: values.Get("epoch"), Role: values.Get("role"), Draining: values.Get("draining") == "true",
		Fingerprint: values.Get("fingerprint"), Kernels: values.Get("kernels"), Numerics: values.Get("numerics"),
		Queued: int(queued), Stalled: time.Duration(stalled) * time.Millisecond,
	}
	return s, s.Epoch != ""
}
