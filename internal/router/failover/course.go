package failover

import (
	"slices"
	"time"
)

const (
	// MaxDeaths is how many workers may die under a request that gains no token.
	// Without it, a request that crashes workers would take down the fleet.
	MaxDeaths = 3
	// leastBreaks is the least allowance for connections that break, whatever MaxRetries says.
	leastBreaks = 5

	// The pauses before a worker is tried again. Another worker is tried at once.
	retryPause = time.Second
	breakPause = 50 * time.Millisecond
)

// Cause is why a call failed.
type Cause string

// The causes, as metrics spell them.
const (
	// Died is a worker that crashed, froze or restarted while it had the call.
	Died Cause = "died"
	// Broke is a connection that broke, with no sign that the worker has died.
	Broke Cause = "broke"
	// Left is a worker that could not be reached, or is draining. The request is not to blame.
	Left Cause = "left"
	// Busy is a worker whose queue is full.
	Busy Cause = "busy"
	// Erred is any other error of a worker's, or an answer that makes no sense.
	Erred Cause = "erred"
	// Denied is an error that every worker would repeat, such as a wrong key.
	Denied Cause = "denied"
)

// Failure is one call that failed through no fault of the client.
type Failure struct {
	Worker     Worker
	Generation bool // the leg was the generation worker's
	Cause      Cause
	// Untouched says that the worker cannot have begun on the request.
	Untouched bool
}

// Verdict is what follows a failure.
type Verdict struct {
	// Again says to make another attempt, after Pause.
	Again bool
	Pause time.Duration
	// KeepHold says that the context worker's hold is still whole, so only the generation leg is repeated.
	KeepHold bool
	// Deadly says that the request is given up for MaxDeaths.
	Deadly bool
}

// Course is the history of one prompt on its way through the workers. The zero Course has
// none, and allows no retry after an error.
type Course struct {
	// MaxRetries is each role's allowance for errors. NoRetry forbids every further attempt.
	MaxRetries int
	NoRetry    bool
	// Standalone says that generation workers can read a prompt, even those that are not Repeatable.
	Standalone bool

	failures []Failure // since the latest token
	begun    bool
	author   Worker // of the first event
}

// Delivered notes that the client has an event by a worker, which brought some new tokens or none.
func (c *Course) Delivered(by Worker, tokens int) {
	if !c.begun {
		c.begun, c.author = true, by
	}
	if tokens > 0 {
		c.failures = c.failures[:0]
	}
}

// Begun reports whether the client has a part of the answer, so that it can only be resumed.
func (c *Course) Begun() bool { return c.begun }

// Suspect reports whether a worker has died under the request since its latest token.
// It should then go to one worker at a time, so that each death is counted.
func (c *Course) Suspect() bool { return c.deaths() > 0 }

func (c *Course) deaths() int { return c.count(func(f Failure) bool { return f.Cause == Died }) }

// SameBits reports whether w computes exactly as the worker that began the answer did.
func (c *Course) SameBits(w Worker) bool { return w.Numerics == c.author.Numerics }

// Failed judges a failure, given the fleet as it is after it.
func (c *Course) Failed(failure Failure, f Fleet) Verdict {
	c.failures = append(c.failures, failure)
	others := f.Context
	if failure.Generation {
		others = f.Generation
	}
	others = keep(others, Worker.Serves)
	hasOther := slices.ContainsFunc(others, c.untried)
	if c.deaths() >= MaxDeaths {
		return Verdict{Deadly: true}
	}
	if !c.allows(failure, hasOther) {
		return Verdict{}
	}
	v := Verdict{Again: true, KeepHold: failure.Generation && failure.Untouched}
	switch {
	case hasOther, len(others) == 0 && (failure.Worker.Repeatable || c.Standalone && !failure.Generation): // the next attempt takes another way, or finds none
	case failure.Cause == Broke || failure.Cause == Died:
		v.Pause = breakPause
	default:
		v.Pause = retryPause
	}
	return v
}

func (c *Course) allows(last Failure, hasOther bool) bool {
	cause := allowanceOf(last)
	switch {
	case c.NoRetry, cause == Denied:
		return false
	case c.begun && !c.author.Repeatable:
		return false
	case cause == Died:
		return true
	case cause == Busy:
		return hasOther
	case cause == Left: // so each worker has a few chances, and the attempts come to an end
		return c.count(func(f Failure) bool { return f.Cause == Left && f.Worker.Address == last.Worker.Address }) <= 1+c.MaxRetries
	}
	allowed := c.MaxRetries
	if cause == Broke {
		allowed = max(allowed, leastBreaks)
	}
	return c.count(func(f Failure) bool { return f.Generation == last.Generation && allowanceOf(f) == cause }) <= allowed
}

// allowanceOf charges other engines' workers as their own routers do.
func allowanceOf(f Failure) Cause {
	if !f.Worker.Repeatable && (f.Cause == Left || f.Cause == Busy) {
		return Erred
	}
	return f.Cause
}

func (c *Course) count(matches func(Failure) bool) (n int) {
	for _, f := range c.failures {
		if matches(f) {
			n++
		}
	}
	return n
}

func (c *Course) untried(w Worker) bool {
	return !slices.ContainsFunc(c.failures, func(f Failure) bool { return f.Worker.Address == w.Address })
}
