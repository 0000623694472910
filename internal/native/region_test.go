package native

import (
	"errors"
	"testing"
)

func TestOnlyARegionWhoseOperationsEndedWellIsUsedAgain(t *testing.T) {
	for i, c := range []struct {
		err               error
		cancelled, reused bool
	}{{reused: true}, {err: errors.New("the peer has gone")}, {cancelled: true}} {
		open := func() *Region {
			r, err := NewRegion(100 + i)
			if err != nil {
				t.Fatal(err)
			}
			return r
		}
		first := open()
		first.Bytes()[0] = 1
		op := first.During(Ended(c.err))
		if first.Release(); &open().Bytes()[0] == &first.Bytes()[0] {
			t.Errorf("%+v: a region was given out during an operation", c)
		}
		if c.cancelled {
			op.cancel()
		}
		_, _ = op.Test()
		if next := open().Bytes(); (&next[0] == &first.Bytes()[0]) != c.reused || next[0] != 0 {
			t.Errorf("%+v: the next region is at %p after %p, and starts with %d", c, next, first.Bytes(), next[0])
		}
	}
}
