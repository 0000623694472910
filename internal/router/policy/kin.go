package policy

import (
	"iter"
	"slices"
)

// maxKin is how many prompts one is compared with, however many there are.
const maxKin = 32

// Kin finds, among many prompts, those that share the most with a new one. It lists each
// under its first 1, 2, 4, 8 and so on blocks. The zero value is empty.
type Kin[T comparable] struct {
	under map[uint64][]relative[T] // the latest maxKin, oldest first
}

type relative[T comparable] struct {
	name   T
	hashes []uint64
}

// Add lists a prompt under a name of its own.
func (k *Kin[T]) Add(prompt Blocks, name T) {
	if k.under == nil {
		k.under = map[uint64][]relative[T]{}
	}
	for depth := 1; depth <= len(prompt.Hashes); depth *= 2 {
		listed := k.under[prompt.Hashes[depth-1]]
		if len(listed) == maxKin {
			listed = slices.Delete(listed, 0, 1)
		}
		k.under[prompt.Hashes[depth-1]] = append(listed, relative[T]{name, prompt.Hashes})
	}
}

// Remove undoes Add.
func (k *Kin[T]) Remove(prompt Blocks, name T) {
	for depth := 1; depth <= len(prompt.Hashes); depth *= 2 {
		hash := prompt.Hashes[depth-1]
		if left := slices.DeleteFunc(k.under[hash], func(r relative[T]) bool { return r.name == name }); len(left) > 0 {
			k.under[hash] = left
		} else {
			delete(k.under, hash)
		}
	}
}

// Nearest yields up to maxKin prompts, each with the blocks that it shares with this one. One
// that it leaves out shares less than twice as much as any that it yields.
func (k *Kin[T]) Nearest(prompt Blocks) iter.Seq2[T, int] {
	return func(yield func(T, int) bool) {
		deepest, found := 0, 0
		for depth := 1; depth <= len(prompt.Hashes); depth *= 2 {
			deepest = depth
		}
		for depth := deepest; depth > 0; depth /= 2 {
			for _, r := range slices.Backward(k.under[prompt.Hashes[depth-1]]) {
				if next := 2*depth - 1; next < min(len(r.hashes), len(prompt.Hashes)) && r.hashes[next] == prompt.Hashes[next] {
					continue // it had its turn at a greater depth
				}
				if found++; !yield(r.name, prompt.Shared(Blocks{Hashes: r.hashes})) || found == maxKin {
					return
				}
			}
		}
	}
}
