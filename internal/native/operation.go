package native

import (
	"cmp"
	"slices"
)

// An Operation is work that a library does in the background. Its functions run on a [Thread].
type Operation struct {
	// Test reports whether the library is done with it, and how it went. It is
	// not called again after that.
	Test func() (done bool, err error)
	// Cancel, if set, asks the library to give up. Test goes on being called,
	// since the library may use the operation's memory until it says otherwise.
	Cancel func()
}

// Ended is an operation that is over already.
func Ended(err error) Operation {
	return Operation{Test: func() (bool, error) { return true, err }}
}

// Then is op, with a call to f when it has ended.
func (op Operation) Then(f func()) Operation {
	return Operation{Cancel: op.Cancel, Test: func() (bool, error) {
		done, err := op.Test()
		if done {
			f()
		}
		return done, err
	}}
}

func (op Operation) cancel() {
	if op.Cancel != nil {
		op.Cancel()
	}
}

// All ends when all of ops have. Its error is the first of theirs, which cancels the rest.
func All(ops []Operation) Operation {
	var failure error
	cancelled := false
	cancel := func() {
		if !cancelled {
			for _, op := range ops {
				op.cancel()
			}
		}
		cancelled = true
	}
	return Operation{Cancel: cancel, Test: func() (bool, error) {
		ops = slices.DeleteFunc(ops, func(op Operation) bool {
			done, err := op.Test()
			if done {
				failure = cmp.Or(failure, err)
			}
			return done
		})
		if failure != nil {
			cancel()
		}
		return len(ops) == 0, failure
	}}
}
