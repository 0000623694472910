package router

import (
	"net/http"

	"baton/internal/api"
	"baton/internal/router/failover"
	"baton/internal/router/placement"
)

// deliverAnswer passes on a whole answer, as the dialect amends it.
func (f *flow) deliverAnswer(by *leg, answer []byte) error {
	amended, err := f.wire.Amend(answer)
	if err != nil {
		return by.worker.failed(err)
	}
	if amended != nil {
		answer = amended
	}
	f.noteReply(by)
	f.finish(http.StatusOK)
	return f.to.answer(answer)
}

// deliver notes the tokens that an event has, and passes it on: as it came, unless the dialect amends it.
func (f *flow) deliver(by *leg, event api.Event) (err error) {
	var amended []byte
	if len(event.Data) > 0 && !isDone(event) {
		if amended, err = f.wire.Amend(event.Data); err != nil {
			return by.worker.failed(err)
		}
	}
	before := f.progress.Tokens()
	if event, err = f.progress.Record(event); err != nil {
		return by.worker.failed(err).because(failover.Denied) // where the stream stands is no longer known
	}
	if !f.course.Begun() && !f.progress.Resumable() {
		f.dropPrompt()
	}
	f.course.Delivered(by.seen, f.progress.Tokens()-before)
	if amended != nil {
		event = api.Event{Data: amended, Followed: event.Followed}
	}
	return f.to.event(event)
}

// dropPrompt frees what a stream that cannot be resumed would hold for nothing, for as long as it runs.
func (f *flow) dropPrompt() {
	f.prompt.Body, f.placement, f.unspent = api.Object{}, placement.Request{}, nil
	if f.request.Parts() == 1 {
		f.request.Body = api.Object{}
	}
}
