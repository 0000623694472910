package policy

import "maps"

// maxGuesses is the size at which guesses age early. Twice as many blocks of 32
// tokens are more than a worker's cache holds.
const maxGuesses = 1 << 18

type hashSet = map[uint64]struct{}

// Index is the blocks that one worker is believed to have. The worker's own word stands
// until it takes it back. Anything else is a guess, which lasts until the second Age after
// it, so no mistake is for ever. Prompts are matched in a Directory, which follows its Changes.
type Index struct {
	reported   hashSet
	young, old hashSet // guesses; no hash is in two of the three sets
	changes    []Change
}

// Change is a block that has come into an Index, or gone.
type Change struct {
	Hash    uint64
	Present bool
}

// NewIndex returns an empty index.
func NewIndex() *Index { return &Index{reported: hashSet{}, young: hashSet{}, old: hashSet{}} }

// Len is the number of blocks, guesses included.
func (x *Index) Len() int { return len(x.reported) + len(x.young) + len(x.old) }

// Changes returns what has happened since it was last called, in order.
func (x *Index) Changes() (changes []Change) {
	changes, x.changes = x.changes, nil
	return changes
}

// Store adds blocks that the worker has reported.
func (x *Index) Store(hashes []uint64) {
	for _, hash := range hashes {
		if put(x.reported, hash) && !take(x.young, hash) && !take(x.old, hash) {
			x.changes = append(x.changes, Change{hash, true})
		}
	}
}

// Remove takes out blocks that the worker has evicted.
func (x *Index) Remove(hashes []uint64) {
	for _, hash := range hashes {
		if take(x.reported, hash) || take(x.young, hash) || take(x.old, hash) {
			x.changes = append(x.changes, Change{hash, false})
		}
	}
}

// Replace makes these the only blocks.
func (x *Index) Replace(hashes []uint64) {
	earlier := *x
	x.reported, x.young, x.old = make(hashSet, len(hashes)), hashSet{}, hashSet{}
	for _, hash := range hashes {
		if put(x.reported, hash) && !take(earlier.reported, hash) && !take(earlier.young, hash) && !take(earlier.old, hash) {
			x.changes = append(x.changes, Change{hash, true})
		}
	}
	x.dropped(earlier.reported, earlier.young, earlier.old)
}

// Guess adds blocks that the worker should have, but has not reported. It returns
// how many of them had not been guessed since the last Age.
func (x *Index) Guess(hashes []uint64) (fresh int) {
	hashes = hashes[:min(len(hashes), maxGuesses)]
	x.makeRoom(len(hashes))
	for _, hash := range hashes {
		if _, reported := x.reported[hash]; reported || !put(x.young, hash) {
			continue
		}
		if fresh++; !take(x.old, hash) {
			x.changes = append(x.changes, Change{hash, true})
		}
	}
	return fresh
}

// doubt turns all that was reported into guesses, for when some reports were lost.
func (x *Index) doubt() {
	x.makeRoom(len(x.reported))
	maps.Copy(x.young, x.reported)
	x.reported = hashSet{}
}

// Age drops the guesses that have not been made again since the Age before.
func (x *Index) Age() {
	x.dropped(x.old)
	x.young, x.old = hashSet{}, x.young
}

func (x *Index) makeRoom(guesses int) {
	if len(x.young)+guesses > maxGuesses {
		x.Age()
	}
}

func (x *Index) dropped(sets ...hashSet) {
	for _, set := range sets {
		for hash := range set {
			x.changes = append(x.changes, Change{hash, false})
		}
	}
}

// put reports whether the hash is new to the set.
func put(set hashSet, hash uint64) bool {
	before := len(set)
	set[hash] = struct{}{}
	return len(set) > before
}

// take reports whether the hash was in the set.
func take(set hashSet, hash uint64) bool {
	before := len(set)
	delete(set, hash)
	return len(set) < before
}
