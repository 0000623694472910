package weights

import (
	"encoding/binary"
	"errors"
)

// ReadIntegers reads a list of so many 64-bit integers from a checkpoint, which is named as for Open.
func ReadIntegers(path, name string, count int) (values []int64, err error) {
	set, err := openCheckpoint(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, set.Close()) }()
	t, err := set.(*checkpoint).find(name, []int{count})
	if err != nil {
		return nil, err
	}
	if t.dtype != "I64" {
		return nil, t.errorf("dtype %s, want I64; %s", t.dtype, wrongConfig)
	}
	values, raw := make([]int64, count), make([]byte, 8*count)
	if err := readFull(t.data(), raw, 0); err != nil {
		return nil, t.errorf("%w", err)
	}
	_, err = binary.Decode(raw, binary.LittleEndian, values)
	return values, err
}
