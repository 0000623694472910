package weights

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

// The values of a pickle, besides int, string, bool and nil. Nothing that it names is ever run: a call stays data.
type (
	pickleName  string // of a class or function, with its module
	pickleTuple []any
	pickleRef   struct{ id any } // to something that is stored outside the pickle
	// pickleObject is a call's result, a dictionary, or both, as an OrderedDict is.
	pickleObject struct {
		maker     any
		arguments any
		items     []any // keys and values in turn
	}
)

// unpickler reads those of Python's pickle instructions that torch.save writes for a dictionary of tensors.
// Go's pickle libraries either lack some of them, or allocate whatever length a file states.
type unpickler struct {
	rest  []byte
	stack []any
	marks []int
	memo  map[int]any
	err   error
}

// maxPickleName bounds what is copied out of the memo, which a few bytes can ask for again and again.
const maxPickleName = 128

var errBadPickle = errors.New("its pickle is malformed")

func unpickle(data []byte) (any, error) {
	u := &unpickler{rest: data, memo: map[int]any{}}
	for u.err == nil {
		op := byte(u.number(1))
		if op == '.' {
			value := u.pop(1)[0]
			return value, u.err
		}
		if u.err == nil && !u.pushPlain(op) && !u.combine(op) && !u.keepBooks(op) {
			return nil, fmt.Errorf("its pickle has instruction %#x, which no plain dictionary of tensors has", op)
		}
	}
	return nil, u.err
}

func (u *unpickler) pushPlain(op byte) bool {
	var value any
	switch op {
	case 'N':
	case 0x88, 0x89:
		value = op == 0x88
	case 'K':
		value = u.number(1)
	case 'M':
		value = u.number(2)
	case 'J':
		value = int(int32(u.number(4)))
	case 0x8a: // an integer of any length; torch.save has no negative one so long
		value = u.number(u.number(1))
	case 'X':
		value = string(u.take(u.number(4)))
	case 0x8c:
		value = string(u.take(u.number(1)))
	case 'c':
		value = pickleName(u.line() + "." + u.line())
	case '}':
		value = &pickleObject{}
	default:
		return false
	}
	u.stack = append(u.stack, value)
	return true
}

func (u *unpickler) combine(op byte) bool {
	var value any
	switch op {
	case ')':
		value = pickleTuple{}
	case 0x85, 0x86, 0x87:
		value = u.pop(int(op - 0x84))
	case 't':
		value = u.popToMark()
	case 'Q':
		value = pickleRef{u.pop(1)[0]}
	case 'R':
		call := u.pop(2)
		value = &pickleObject{maker: call[0], arguments: call[1]}
	case 0x93:
		value = u.join(u.pop(2))
	case 's':
		value = u.fill(u.pop(2))
	case 'u':
		value = u.fill(u.popToMark())
	case 'b': // attributes, which hold no tensors
		value = u.pop(2)[0]
	default:
		return false
	}
	u.stack = append(u.stack, value)
	return true
}

func (u *unpickler) keepBooks(op byte) bool {
	switch op {
	case 0x80: // the protocol's number
		u.take(1)
	case 0x95: // a frame's length
		u.take(8)
	case '(':
		u.marks = append(u.marks, len(u.stack))
	case 'q':
		u.remember(u.number(1))
	case 'r':
		u.remember(u.number(4))
	case 0x94:
		u.remember(len(u.memo))
	case 'h':
		u.stack = append(u.stack, u.memo[u.number(1)])
	case 'j':
		u.stack = append(u.stack, u.memo[u.number(4)])
	default:
		return false
	}
	return true
}

func (u *unpickler) remember(key int) {
	u.memo[key] = u.pop(1)[0]
	u.stack = append(u.stack, u.memo[key])
}

func (u *unpickler) join(parts pickleTuple) pickleName {
	module, _ := parts[0].(string)
	member, _ := parts[1].(string)
	if len(module)+len(member) > maxPickleName {
		u.err = errBadPickle
		return ""
	}
	return pickleName(module + "." + member)
}

func (u *unpickler) fill(items pickleTuple) *pickleObject {
	dictionary, ok := u.pop(1)[0].(*pickleObject)
	if !ok || len(items)%2 != 0 {
		u.err = errBadPickle
		return nil
	}
	dictionary.items = append(dictionary.items, items...)
	return dictionary
}

// pop gives count values even when it fails, so that callers need not check.
func (u *unpickler) pop(count int) pickleTuple {
	values, left := make(pickleTuple, count), len(u.stack)-count
	if left < 0 {
		u.err = errBadPickle
		return values
	}
	copy(values, u.stack[left:])
	u.stack = u.stack[:left]
	return values
}

func (u *unpickler) popToMark() pickleTuple {
	last := len(u.marks) - 1
	if last < 0 || u.marks[last] > len(u.stack) {
		u.err = errBadPickle
		return nil
	}
	count := len(u.stack) - u.marks[last]
	u.marks = u.marks[:last]
	return u.pop(count)
}

func (u *unpickler) take(count int) (taken []byte) {
	if count < 0 || count > len(u.rest) {
		u.err = errBadPickle
		return nil
	}
	taken, u.rest = u.rest[:count], u.rest[count:]
	return taken
}

func (u *unpickler) number(size int) int {
	var wide [8]byte
	if size > len(wide) {
		u.err = errBadPickle
	}
	copy(wide[:], u.take(size))
	return int(binary.LittleEndian.Uint64(wide[:]))
}

func (u *unpickler) line() string {
	line := u.take(bytes.IndexByte(u.rest, '\n'))
	u.take(1)
	return string(line)
}
