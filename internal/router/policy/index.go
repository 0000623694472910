package policy

import "maps"

// maxGuesses is the size at which guesses age early. Twice as many blocks of 32
// tokens are more than a worker's cache holds, and take about 10 MB here.
const maxGuesses = 1 << 18

type hashSet = map[uint64]struct{}

// Index is the blocks that one worker is believed to have, by package blockhash's
// names. The worker's own word stands until it takes it back. Anything else is a
// guess, which lasts until the second Age after it, so no mistake is for ever.
type Index struct {
	reported   hashSet
	young, old hashSet // guesses; no hash is in two of the three sets
}

// NewIndex returns an index of the blocks that a worker has reported.
func NewIndex(hashes []uint64) *Index {
	x := &Index{reported: make(hashSet, len(hashes)), young: hashSet{}, old: hashSet{}}
	x.Store(hashes)
	return x
}

// Len is the number of blocks, guesses included.
func (x *Index) Len() int { return len(x.reported) + len(x.young) + len(x.old) }

// Match returns how many of a prompt's leading blocks are there.
func (x *Index) Match(hashes []uint64) int {
	for i, hash := range hashes {
		if !has(x.reported, hash) && !has(x.young, hash) && !has(x.old, hash) {
			return i
		}
	}
	return len(hashes)
}

// Store adds blocks that the worker has reported.
func (x *Index) Store(hashes []uint64) {
	for _, hash := range hashes {
		x.reported[hash] = struct{}{}
		delete(x.young, hash)
		delete(x.old, hash)
	}
}

// Remove takes out blocks that the worker has evicted.
func (x *Index) Remove(hashes []uint64) {
	for _, hash := range hashes {
		delete(x.reported, hash)
		delete(x.young, hash)
		delete(x.old, hash)
	}
}

// Guess adds blocks that the worker should have, but has not reported.
func (x *Index) Guess(hashes []uint64) {
	hashes = hashes[:min(len(hashes), maxGuesses)]
	x.makeRoom(len(hashes))
	for _, hash := range hashes {
		if !has(x.reported, hash) {
			x.young[hash] = struct{}{}
			delete(x.old, hash)
		}
	}
}

// doubt turns all that was reported into guesses, for when some reports were lost.
func (x *Index) doubt() {
	x.makeRoom(len(x.reported))
	maps.Copy(x.young, x.reported)
	x.reported = hashSet{}
}

// Age drops the guesses that have not been made again since the Age before.
func (x *Index) Age() { x.young, x.old = hashSet{}, x.young }

func (x *Index) makeRoom(guesses int) {
	if len(x.young)+guesses > maxGuesses {
		x.Age()
	}
}

func has(set hashSet, hash uint64) bool {
	_, ok := set[hash]
	return ok
}
