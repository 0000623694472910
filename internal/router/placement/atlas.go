package placement

import (
	"slices"
	"sync"

	"baton/internal/router/policy"
)

// changesAtOnce bounds how long a pick waits for a large change, such as a snapshot.
const changesAtOnce = 256

// atlas is the blocks of all the caches together, and the numbers that it knows them by.
type atlas struct {
	mu        sync.RWMutex
	directory policy.Directory
	numbers   int
	unused    []int
}

func (a *atlas) enrol() (number int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if last := len(a.unused) - 1; last >= 0 {
		number, a.unused = a.unused[last], a.unused[:last]
		return number
	}
	a.numbers++
	return a.numbers - 1
}

// release is for a cache that has no blocks left.
func (a *atlas) release(number int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unused = append(a.unused, number)
}

func (a *atlas) apply(number int, changes []policy.Change) {
	for some := range slices.Chunk(changes, changesAtOnce) {
		a.mu.Lock()
		a.directory.Apply(number, some)
		a.mu.Unlock()
	}
}

// match returns how many of a prompt's leading blocks each cache has, by its number.
func (a *atlas) match(hashes []uint64) []int32 {
	a.mu.RLock()
	defer a.mu.RUnlock()
	matched := make([]int32, a.numbers)
	a.directory.Match(hashes, matched)
	return matched
}
