package weights

import (
	"cmp"
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
)

const (
	lengthBytes    = 8           // a safetensors file opens with its header's length
	maxHeaderBytes = 100_000_000 // the format's own limit
)

// bitsPerValue lets us check the sizes even of tensors that we cannot load.
var bitsPerValue = map[string]int64{
	"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6,
	"BOOL": 8, "U8": 8, "I8": 8, "F8_E4M3": 8, "F8_E5M2": 8, "F8_E8M0": 8,
	"U16": 16, "I16": 16, "F16": 16, "BF16": 16,
	"U32": 32, "I32": 32, "F32": 32,
	"U64": 64, "I64": 64, "F64": 64, "C64": 64,
}

// entry is one tensor of a header. Its bytes are [begin, end) of the file.
type entry struct {
	name, dtype string
	shape       []int
	begin, end  int64
}

// readHeader lists the tensors of a safetensors file, having checked that they
// cover the rest of it exactly.
func readHeader(file io.ReaderAt, size int64) ([]entry, error) {
	raw, err := headerBytes(file, size)
	if err != nil {
		return nil, err
	}
	var fields map[string]jsontext.Value
	if err := json.Unmarshal(raw, &fields); err != nil {
		return nil, fmt.Errorf("its header is not a JSON object (%w)", err)
	}
	delete(fields, "__metadata__")

	dataStart := lengthBytes + int64(len(raw))
	entries := make([]entry, 0, len(fields))
	for name, field := range fields {
		e, err := parseEntry(name, field, dataStart)
		if err != nil {
			return nil, fmt.Errorf("tensor %q %w", name, err)
		}
		entries = append(entries, e)
	}
	if err := checkCoverage(entries, dataStart, size); err != nil {
		return nil, err
	}
	return entries, nil
}

func headerBytes(file io.ReaderAt, size int64) ([]byte, error) {
	if size < lengthBytes {
		return nil, fmt.Errorf("it is cut short at %d bytes", size)
	}
	var prefix [lengthBytes]byte
	if _, err := file.ReadAt(prefix[:], 0); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(prefix[:])
	switch {
	case string(prefix[:]) == "version ":
		return nil, errors.New("it is a Git LFS pointer, which `git lfs pull` replaces with the weights")
	case length == 0 || length > maxHeaderBytes:
		return nil, fmt.Errorf("it does not begin like a safetensors file (header length %d)", length)
	case int64(length) > size-lengthBytes:
		return nil, fmt.Errorf("it is cut short at %d bytes, inside its header of %d", size, length)
	}
	raw := make([]byte, length)
	_, err := file.ReadAt(raw, lengthBytes)
	return raw, err
}

func parseEntry(name string, field jsontext.Value, dataStart int64) (entry, error) {
	var stored struct {
		DType   string  `json:"dtype"`
		Shape   []int   `json:"shape"`
		Offsets []int64 `json:"data_offsets"`
	}
	if err := json.Unmarshal(field, &stored); err != nil {
		return entry{}, fmt.Errorf("is malformed (%w)", err)
	}
	if stored.DType == "" || stored.Shape == nil || len(stored.Offsets) != 2 {
		return entry{}, errors.New("needs a dtype, a shape and two data_offsets")
	}
	begin, end := stored.Offsets[0], stored.Offsets[1]
	if begin < 0 || end < begin || end > math.MaxInt64-dataStart {
		return entry{}, fmt.Errorf("has impossible data_offsets %v", stored.Offsets)
	}
	count, ok := valueCount(stored.Shape)
	if !ok {
		return entry{}, fmt.Errorf("has impossible shape %v", stored.Shape)
	}
	if bits, known := bitsPerValue[stored.DType]; known && count*bits/8 != end-begin {
		return entry{}, fmt.Errorf("has %d bytes, but shape %v of %s needs %d", end-begin, stored.Shape, stored.DType, count*bits/8)
	}
	return entry{name, stored.DType, stored.Shape, dataStart + begin, dataStart + end}, nil
}

// valueCount multiplies out a shape, unless its size in bits could overflow.
func valueCount(shape []int) (count int64, ok bool) {
	count = 1
	for _, n := range shape {
		if n < 0 || n > 0 && count > math.MaxInt64/64/int64(n) {
			return 0, false
		}
		count *= int64(n)
	}
	return count, true
}

func checkCoverage(entries []entry, dataStart, size int64) error {
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.begin, b.begin), cmp.Compare(a.end, b.end), strings.Compare(a.name, b.name))
	})
	covered := dataStart
	for i, e := range entries {
		switch {
		case e.begin < covered:
			return fmt.Errorf("tensors %q and %q overlap", entries[i-1].name, e.name)
		case e.begin > covered:
			return fmt.Errorf("%d bytes before tensor %q belong to no tensor", e.begin-covered, e.name)
		}
		covered = e.end
	}
	switch {
	case covered > size:
		return fmt.Errorf("it is cut short at %d bytes of %d", size, covered)
	case covered < size:
		return fmt.Errorf("it has %d bytes after its last tensor", size-covered)
	}
	return nil
}
