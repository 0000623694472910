package transfer

import "time"

// delivery is a hand-over from open to acknowledgement.
type delivery struct {
	*control
	Delivery
	hold     *Hold
	offer    Offer
	wanted   want
	finished <-chan Finished // nil but between want and trailer
	trailed  bool
}

func (d *delivery) run(renewal <-chan time.Time) error {
	if err := d.hold.Ranks.Offer(d.offer); err != nil {
		return err
	}
	err := d.send(kindOpen, open{Prompt: packIDs(d.hold.Prompt), LeaseMillis: d.timeout.Milliseconds(), Pass: d.offer.Pass, Members: d.hold.Ranks.Members()})
	lease := time.NewTimer(d.timeout)
	defer lease.Stop()
	for err == nil {
		select {
		case f, open := <-d.frames:
			if !open {
				return d.readErr
			}
			if f.kind == kindAcknowledge && d.trailed {
				return d.acknowledged(f)
			}
			lease.Reset(d.timeout)
			err = d.hear(f)
		case finished := <-d.finished:
			err = d.finish(finished)
		case <-renewal:
			if d.finished != nil {
				err = d.signal(kindRenew)
			}
		case <-lease.C:
			err = errSilent
		}
	}
	return err
}

func (d *delivery) hear(f frame) error {
	if f.kind == kindRenew {
		return nil
	}
	var wanted want
	err := f.decode(kindWant, &wanted)
	if err == nil && (!d.Asked.IsZero() || !(Range{0, d.offer.Tokens}).covers(wanted.Positions)) {
		err = Errorf(Corrupt, "positions %v were asked for, and the hold has %d tokens to give once", wanted.Positions, d.offer.Tokens)
	}
	if err != nil {
		return d.endpoint.refuse(d.link, err)
	}
	d.Asked, d.wanted, d.finished = time.Now(), wanted, d.hold.Finished
	return nil
}

// acknowledged keeps only counts that are fit for metrics.
func (d *delivery) acknowledged(f frame) error {
	var got acknowledgement
	err := f.decode(kindAcknowledge, &got)
	d.Moved = Moved{}
	for _, transport := range d.endpoint.settings.Backend.transports() {
		d.Moved[transport] = max(got.Moved[transport], 0)
	}
	return err
}

// finish offers the whole prompt, since a rank may have missed the news of a step that was running.
func (d *delivery) finish(finished Finished) error {
	d.finished, d.trailed = nil, true
	if d.offer.Stored < d.offer.Tokens {
		d.offer.Blocks, d.offer.Stored = finished.Blocks, d.offer.Tokens
		if err := d.hold.Ranks.Offer(d.offer); err != nil {
			return err
		}
	}
	if err := d.sendAnnex(finished.Blocks); err != nil {
		return err
	}
	return d.send(kindTrailer, newTrailer(finished.Result))
}
