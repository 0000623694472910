package pool

// Ahead is memory that a job will read: for each thread, a region in equal streams.
type Ahead struct {
	Bytes                    []byte
	RegionBytes, StreamBytes int
}

const (
	lineBytes = 64
	// burstBytes of each stream take about as long as one miss, so no job is kept waiting.
	burstBytes = 4 * lineBytes
	// aheadBytes of each stream stay in the L2 cache.
	aheadBytes = 64 << 10
)

// reader is how far a helper has read ahead.
type reader struct {
	ahead *Ahead
	done  int
	sum   byte // keeps the loads
}

// ReadAhead has the helpers bring memory into their caches whenever they have no
// task. It must stay mapped until Close. nil stops them.
func (p *Pool) ReadAhead(a *Ahead) { p.ahead.Store(a) }

// readAhead goes on from where it stopped, until the helper has tasks.
func (p *Pool) readAhead(id int) {
	r, a := &p.threads[id].reader, p.ahead.Load()
	if r.ahead != a {
		r.ahead, r.done = a, 0
	}
	if a == nil {
		return
	}
	end := min((id+1)*a.RegionBytes, len(a.Bytes))
	for ; r.done < min(aheadBytes, a.StreamBytes) && !p.threads[id].hasTasks(); r.done += burstBytes {
		for at := id*a.RegionBytes + r.done; at+burstBytes <= end; at += a.StreamBytes {
			r.sum += a.Bytes[at] + a.Bytes[at+lineBytes] + a.Bytes[at+2*lineBytes] + a.Bytes[at+3*lineBytes]
		}
	}
}
