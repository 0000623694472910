package kvcache

import "slices"

// EventKind is what happened to a pool.
type EventKind int

// The first event of a pool is Created. Only full blocks of the first cache group are told of.
const (
	Created EventKind = iota
	Stored
	Removed
)

// Event is a change to the findable blocks. Hashes are those of package blockhash.
type Event struct {
	ID     int64 // counts from 0, without gaps
	Kind   EventKind
	Parent uint64   // of the first stored block; 0 at the start of a prompt
	Hashes []uint64 // stored ones form a chain
	Tokens []int32  // of the stored blocks, one after the other
}

// Journal is the latest events of a pool. Reading changes nothing, so any number
// of readers can follow it, each with the id that it wants next.
type Journal struct {
	capacity int
	ring     []Event // an overwritten event's memory is used again
	next     int64
	open     *Event // may still gain blocks
	// copies counts the pools that have each block, if several share the journal.
	copies map[uint64]int32
}

func newJournal(options Options) *Journal {
	j := &Journal{capacity: options.Events}
	if j.capacity > 0 {
		j.extend(Created, 0)
		j.seal()
	}
	return j
}

// Journal returns the pool's events. It stays empty unless Options.Events is set.
func (p *Pool) Journal() *Journal { return p.journal }

// Snapshot lists the hashes of all findable full blocks, as of the journal's Next.
func (p *Pool) Snapshot() []uint64 {
	var hashes []uint64
	for i := range p.blocks {
		if b := &p.blocks[i]; b.group == 0 && b.length == p.options.TokensPerBlock && p.options.Events > 0 {
			hashes = append(hashes, b.link.hash)
		}
	}
	return hashes
}

// Next is the id of the event to come.
func (j *Journal) Next() int64 { return j.next }

// Since returns copies of the events from an id on. They are complete unless some
// have been overwritten, or the id lies in the future.
func (j *Journal) Since(id int64) (events []Event, complete bool) {
	oldest := j.next - int64(len(j.ring))
	for at := max(id, oldest); at < j.next; at++ {
		event := j.ring[at%int64(j.capacity)]
		event.Hashes, event.Tokens = slices.Clone(event.Hashes), slices.Clone(event.Tokens)
		events = append(events, event)
	}
	return events, oldest <= id && id <= j.next
}

func (j *Journal) stored(parent, hash uint64, tokens []int32) {
	if j.capacity > 0 {
		if j.copies != nil {
			j.copies[hash]++
		}
		event := j.extend(Stored, parent)
		event.Hashes, event.Tokens = append(event.Hashes, hash), append(event.Tokens, tokens...)
	}
}

func (j *Journal) removed(hash uint64) {
	if j.copies[hash] > 1 {
		j.copies[hash]--
	} else if j.capacity > 0 {
		delete(j.copies, hash)
		event := j.extend(Removed, 0)
		event.Hashes = append(event.Hashes, hash)
	}
}

// extend returns the open event, or opens one.
func (j *Journal) extend(kind EventKind, parent uint64) *Event {
	if j.open == nil {
		if len(j.ring) < j.capacity {
			j.ring = append(j.ring, Event{})
		}
		j.open = &j.ring[j.next%int64(j.capacity)]
		*j.open = Event{ID: j.next, Kind: kind, Parent: parent, Hashes: j.open.Hashes[:0], Tokens: j.open.Tokens[:0]}
		j.next++
	}
	return j.open
}

// seal ends the open event. Every operation of the pool does so before it returns.
func (j *Journal) seal() { j.open = nil }
