package weights

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// TorchFile is what torch.save writes: a zip of raw storages, and a pickle that says which tensors lie in them.
// EAGLE's authors publish their checkpoints in no other form.
const TorchFile = "pytorch_model.bin"

// maxPickleBytes is room for thousands of tensors.
const maxPickleBytes = 1 << 20

// OrTorchFile is the path to open for a folder: its TorchFile, if it has no safetensors.
func OrTorchFile(dir string) string {
	has := func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	}
	if has(TorchFile) && !has(SingleFile) && !has(IndexFile) {
		return filepath.Join(dir, TorchFile)
	}
	return dir
}

var torchTypes = map[pickleName]string{
	"torch.FloatStorage": "F32", "torch.HalfStorage": "F16", "torch.BFloat16Storage": "BF16", "torch.DoubleStorage": "F64",
	"torch.LongStorage": "I64", "torch.IntStorage": "I32", "torch.ByteStorage": "U8", "torch.BoolStorage": "BOOL",
}

// torchArchive is the members of a TorchFile, by their paths below its one folder.
type torchArchive struct {
	members map[string]*zip.File
	size    int64
}

// readTorchIndex lists the tensors of a TorchFile, having checked that each lies within it.
func readTorchIndex(file io.ReaderAt, size int64) ([]entry, error) {
	zipped, err := zip.NewReader(file, size)
	if err != nil {
		return nil, errors.New("it is not a whole zip archive, as PyTorch has written since version 1.6")
	}
	a := torchArchive{map[string]*zip.File{}, size}
	for _, member := range zipped.File {
		_, name, _ := strings.Cut(member.Name, "/")
		a.members[name] = member
	}
	if order, err := a.read("byteorder"); err == nil && string(order) != "little" {
		return nil, unsupported("its numbers are not little-endian")
	}
	data, err := a.read("data.pkl")
	if err != nil {
		return nil, err
	}
	value, err := unpickle(data)
	if err != nil {
		return nil, err
	}
	dictionary, ok := value.(*pickleObject)
	if !ok || len(dictionary.items) == 0 {
		return nil, unsupported("it does not hold a dictionary of tensors")
	}
	entries := make([]entry, len(dictionary.items)/2)
	for i := range entries {
		name, _ := dictionary.items[2*i].(string)
		if entries[i], err = a.entry(name, dictionary.items[2*i+1]); err != nil {
			return nil, fmt.Errorf("its item %q %w", name, err)
		}
	}
	return entries, nil
}

func (a torchArchive) read(name string) ([]byte, error) {
	member := a.members[name]
	if member == nil || member.UncompressedSize64 > maxPickleBytes {
		return nil, fmt.Errorf("its %s is missing, or longer than %d bytes", name, maxPickleBytes)
	}
	reader, err := member.Open()
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(reader) // which fails beyond the stated size
	return data, errors.Join(err, reader.Close())
}

// argumentsOf is nil unless value is a call of that function, with at least so many.
func argumentsOf(value any, function pickleName, least int) pickleTuple {
	if call, ok := value.(*pickleObject); ok {
		maker, _ := call.maker.(pickleName)
		if arguments, _ := call.arguments.(pickleTuple); maker == function && len(arguments) >= least {
			return arguments
		}
	}
	return nil
}

func (a torchArchive) entry(name string, value any) (entry, error) {
	if parameter := argumentsOf(value, "torch._utils._rebuild_parameter", 1); parameter != nil {
		value = parameter[0]
	}
	arguments := argumentsOf(value, "torch._utils._rebuild_tensor_v2", 4)
	if arguments == nil {
		return entry{}, unsupported("is not a plain tensor")
	}
	dtype, storage, err := a.storage(arguments[0])
	if err != nil {
		return entry{}, err
	}
	first, _ := arguments[1].(int)
	shape, ok := packedShape(arguments[2], arguments[3])
	count, countable := valueCount(shape)
	if !ok || !countable {
		return entry{}, unsupported("is not contiguous")
	}
	valueBytes := bitsPerValue[dtype] / 8
	if first < 0 || int64(first) > (storage.end-storage.begin)/valueBytes-count {
		return entry{}, errors.New("reaches beyond its storage")
	}
	begin := storage.begin + int64(first)*valueBytes
	return entry{name, dtype, shape, begin, begin + count*valueBytes}, nil
}

// storage finds the bytes that a reference names: ("storage", type, key, device, length).
func (a torchArchive) storage(reference any) (dtype string, place entry, err error) {
	ref, _ := reference.(pickleRef)
	id, _ := ref.id.(pickleTuple)
	if len(id) < 3 {
		return "", place, errors.New("names no storage")
	}
	kind, _ := id[1].(pickleName)
	key, _ := id[2].(string)
	if len(key) > maxPickleName {
		return "", place, errors.New("names its storage by too long a key")
	}
	member := a.members["data/"+key]
	switch {
	case torchTypes[kind] == "":
		return "", place, unsupported(fmt.Sprintf("is of type %q, which is not supported", kind))
	case member == nil || member.Method != zip.Store:
		return "", place, fmt.Errorf("is in storage %q, which is missing or compressed", key)
	}
	if place.begin, err = member.DataOffset(); err != nil || place.begin > a.size || member.UncompressedSize64 > uint64(a.size-place.begin) {
		return "", place, fmt.Errorf("is in storage %q, which is cut short", key)
	}
	place.end = place.begin + int64(member.UncompressedSize64)
	return torchTypes[kind], place, nil
}

// packedShape gives the sizes if the strides are those of values that lie in order, without gaps.
func packedShape(sizes, strides any) (shape []int, ok bool) {
	const maxDimensions = 8
	each, ok := sizes.(pickleTuple)
	steps, _ := strides.(pickleTuple)
	if !ok || len(each) != len(steps) || len(each) > maxDimensions {
		return nil, false
	}
	shape = make([]int, len(each))
	for i, packed := len(each)-1, 1; i >= 0; i-- {
		step, _ := steps[i].(int)
		if shape[i], ok = each[i].(int); !ok || shape[i] > 1 && step != packed {
			return nil, false
		}
		packed *= max(shape[i], 1)
	}
	return shape, true
}
