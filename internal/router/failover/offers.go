package failover

import "slices"

// offers are the workers that a new request may have. A nil list is one that must be worked out each time.
type offers struct {
	contexts, alone []Worker
	takers          map[string][]Worker // by the fingerprint of a partner that is not one of generates
	generates       map[string]bool     // by address
}

// Prepared returns f with its answers for a new request worked out, so that those take no longer
// in a large fleet, whichever of its workers are down. Its lists must not change afterwards.
func (f Fleet) Prepared() Fleet {
	var c Course
	o := offers{takers: map[string][]Worker{}, generates: make(map[string]bool, len(f.Generation))}
	// An error leaves its list nil.
	if slices.ContainsFunc(f.Context, Worker.Serves) { // or else it depends on the Course
		o.contexts, _ = c.Contexts(f)
	}
	o.alone, _ = c.Generations(f, nil)
	for _, w := range o.contexts {
		if o.takers[w.Fingerprint] == nil {
			o.takers[w.Fingerprint], _ = c.Generations(f, &Worker{Fingerprint: w.Fingerprint})
		}
	}
	for _, w := range f.Generation {
		o.generates[w.Address] = true
	}
	f.usual = o
	return f
}

func (o *offers) generations(partner *Worker) []Worker {
	switch {
	case partner == nil:
		return o.alone
	case o.generates[partner.Address]:
		return nil
	}
	return o.takers[partner.Fingerprint]
}

// isNew reports whether nothing has happened to the request that bears on who may take it.
func (c *Course) isNew() bool { return len(c.failures) == 0 && !c.begun }
