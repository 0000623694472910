package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"time"
)

const (
	stormLength = 4 * time.Second // of traffic and faults
	lease       = time.Second
	stallLimit  = 800 * time.Millisecond
	// longestRequest is the most tokens of prompt and output, which every pool can hold.
	longestRequest = 24
)

// world is the clock, the network and the faults.
type world struct {
	random *rand.Rand
	now    time.Duration
	agenda []appointment // the next one last
	tally  tally

	places []*place
	router *router
	// spared is a generation worker that no fault strikes, or nil.
	spared *place
	// upgrading says that workers may come back with other weights.
	upgrading bool
	// A message is slow, or a connection breaks, once in so many.
	slowEvery, breakEvery int
}

// place is an address, at which one process after another runs.
type place struct {
	address    string
	generation bool
	weights    weights
	worker     *worker
}

type appointment struct {
	at  time.Duration
	run func()
}

// tally counts what happened, so that a test can tell that the runs were not too gentle.
type tally map[string]int

// violation is a promise that was broken.
type violation string

func violate(format string, args ...any) { panic(violation(fmt.Sprintf(format, args...))) }

func (w *world) after(delay time.Duration, run func()) {
	at := w.now + delay
	i := sort.Search(len(w.agenda), func(i int) bool { return w.agenda[i].at <= at })
	w.agenda = slices.Insert(w.agenda, i, appointment{at, run})
}

func (w *world) clock() time.Time { return time.Time{}.Add(w.now) }

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.random.Int64N(int64(d))) }

// latency is now and then longer than a lease.
func (w *world) latency() time.Duration {
	if w.now < stormLength && w.oneIn(w.slowEvery) {
		return w.upTo(2 * lease)
	}
	return w.upTo(3 * time.Millisecond)
}

func (w *world) breaks() bool { return w.now < stormLength && w.oneIn(w.breakEvery) }

func newWorld(seed uint64) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), tally: tally{}}
	w.slowEvery, w.breakEvery = 20<<w.random.IntN(7), 30<<w.random.IntN(7)
	w.upgrading = w.oneIn(3)
	contexts := w.random.IntN(3)
	for i := range contexts + 1 + w.random.IntN(3) {
		p := &place{address: fmt.Sprint("worker", i), generation: i >= contexts}
		p.worker = newWorker(w, p)
		w.places = append(w.places, p)
	}
	if !w.oneIn(4) {
		w.spared = w.places[contexts]
	}
	w.router = newRouter(w)
	for range 5 + w.random.IntN(40) {
		w.after(w.upTo(stormLength)>>w.random.IntN(4), w.arrive) // some come in a crowd
	}
	for range w.random.IntN(12) {
		w.after(w.upTo(stormLength)>>w.random.IntN(3), w.strike)
	}
	return w
}

func (w *world) arrive() {
	r := w.random
	o := &order{
		prompt: make([]int32, 1+r.IntN(longestRequest-1)), choices: max(1, r.IntN(8)-3), seed: r.Uint64(),
		salt: []string{"", "", "salt"}[r.IntN(3)], priority: float64(r.IntN(3)), poisonous: w.spared == nil && w.oneIn(60),
	}
	for i := r.IntN(len(o.prompt) + 1); i < len(o.prompt); i++ { // prompts share a run of zeros
		o.prompt[i] = r.Int32N(2)
	}
	o.maxTokens = 1 + r.IntN(longestRequest-len(o.prompt))
	if w.oneIn(3) {
		o.endTokens, o.minTokens = []int32{endToken}, r.IntN(o.maxTokens)
	}
	request := w.router.accept(o)
	if w.oneIn(6) {
		w.after(w.upTo(lease)>>r.IntN(7), func() { request.end("cancelled") })
	}
}

func (w *world) strike() {
	p := w.places[w.random.IntN(len(w.places))]
	if p == w.spared || p.worker.dead {
		return
	}
	if w.upgrading && w.oneIn(2) {
		p.weights = 1 - p.weights // from its next start
	}
	switch w.random.IntN(5) {
	case 0, 1:
		p.worker.crash()
	case 2:
		p.worker.freeze(w.upTo(3 * stallLimit))
	case 3:
		p.worker.drain()
	default:
		p.generation = !p.generation
		w.tally["role changes"]++
	}
}

// run lets the storm pass and everything come to rest. It then wants no block to be owned.
func (w *world) run() {
	const patience = 5 * time.Minute
	for len(w.agenda) > 0 {
		next := w.agenda[len(w.agenda)-1]
		w.agenda, w.now = w.agenda[:len(w.agenda)-1], next.at
		if next.run(); w.now > patience {
			violate("%d requests never end", w.router.live)
		}
	}
	for _, p := range w.places {
		p.worker.expectClean()
	}
}

// simulate returns what went wrong with a seed, if anything did.
func simulate(seed uint64) (_ tally, err error) {
	w := newWorld(seed)
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("seed %d, at %v: %s", seed, w.now, cause)
		default:
			err = fmt.Errorf("seed %d, at %v: panic: %v", seed, w.now, cause)
		}
	}()
	w.run()
	return w.tally, nil
}
