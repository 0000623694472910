package transfertest

import (
	"baton/internal/device"
	"baton/internal/transfer"
)

// Hold is a simulated worker's hold on the first tokens of its cache.
type Hold struct {
	transfer.Handle
	// Ended yields the hand-over's outcome, once nothing reads the blocks.
	Ended chan error

	worker         *Worker
	tokens, stored int
	finished       chan transfer.Finished
	interrupt      chan func()
}

// Begin makes a hold whose prompt is still being read.
func (w *Worker) Begin(tokens int) *Hold { return w.newHold(tokens, 0) }

// Hold makes a hold on what the cache has.
func (w *Worker) Hold(tokens int) *Hold {
	h := w.newHold(tokens, tokens)
	h.Finish()
	return h
}

func (w *Worker) newHold(tokens, stored int) *Hold {
	h := &Hold{
		Handle: transfer.Handle{Address: w.Address, Ticket: transfer.NewTicket()}, Ended: make(chan error, 1),
		worker: w, tokens: tokens, stored: stored, finished: make(chan transfer.Finished, 1), interrupt: make(chan func(), 1),
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.holds[h.Ticket] = h
	return h
}

// Finish ends the prefill. The first token's id is the prompt's length.
func (h *Hold) Finish() {
	first := device.Token{Candidate: device.Candidate{ID: int32(h.tokens)}}
	h.finished <- transfer.Finished{Result: transfer.Result{First: []device.Token{first}}, Blocks: h.worker.blocks}
}

// Release waits for a receiver to claim the hold, and then takes it away.
func (h *Hold) Release() { (<-h.interrupt)() }

// desk implements transfer.Holds. No hold is ever awaited.
type desk struct{ *Worker }

func (d desk) Claim(ticket transfer.Ticket, interrupt func()) (*transfer.Hold, <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	h := d.holds[ticket]
	if h == nil {
		return nil, nil
	}
	delete(d.holds, ticket)
	h.interrupt <- interrupt
	return &transfer.Hold{
		Prompt: make([]int32, h.tokens), Ranks: d.group, Blocks: d.blocks, Stored: h.stored, Finished: h.finished,
		End: func(_ transfer.Delivery, err error) { h.Ended <- err },
	}, nil
}

func (desk) Coming(transfer.Ticket) bool { return false }

func (desk) Leave(transfer.Ticket) {}
