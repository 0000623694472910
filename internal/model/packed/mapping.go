package packed

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"baton/internal/model/filelock"
)

// Weights is a mapped file. While it is open, the cache does not remove the file.
type Weights struct {
	Matrices [][]byte // read-only, in the order of the request
	file     *os.File
	mapping  []byte
}

// Path is the file's.
func (w *Weights) Path() string { return w.file.Name() }

// Bytes is the size of the mapping.
func (w *Weights) Bytes() int64 { return int64(len(w.mapping)) }

// Close unmaps the matrices.
func (w *Weights) Close() (err error) {
	if w.mapping != nil {
		err = unix.Munmap(w.mapping)
	}
	return errors.Join(err, w.file.Close())
}

func (w *Weights) mapChecked(p *plan) error {
	_ = filelock.Share(w.file) // without it the file may be removed, which leaves the mapping intact
	info, err := w.file.Stat()
	if err != nil {
		return err
	}
	size := int(info.Size()) - trailerBytes
	if size <= sizeBytes*len(p.bounds) || size > p.bytes {
		return fmt.Errorf("it has %d bytes, which these weights cannot take", info.Size())
	}
	t, err := readTrailer(w.file, info.Size())
	if err != nil || t.Version != formatVersion || t.Key != p.key {
		return errors.New("its trailer is damaged, or is that of other weights")
	}
	if w.mapping, err = unix.Mmap(int(w.file.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED); err != nil {
		return err
	}
	adviseHugePages(w.mapping)
	sum, err := checksum(w.mapping)
	if err != nil || sum != t.Checksum {
		return cmp.Or(err, errors.New("its checksum is wrong"))
	}
	if !w.findMatrices(len(p.bounds)) {
		return errors.New("its matrices do not fill it")
	}
	return w.compareSample(p)
}

func (w *Weights) findMatrices(count int) (ok bool) {
	end := len(w.mapping) - sizeBytes*count
	rest := w.mapping[:end]
	for field := range slices.Chunk(w.mapping[end:], sizeBytes) {
		size := int(binary.LittleEndian.Uint64(field))
		if size < 1 || size > len(rest) || padded(size) > len(rest) {
			return false
		}
		w.Matrices, rest = append(w.Matrices, rest[:size:size]), rest[padded(size):]
	}
	return len(rest) == 0
}

// compareSample packs the smallest matrix afresh, which exposes a file from a build that packs otherwise under the same version.
func (w *Weights) compareSample(p *plan) error {
	index := slices.Index(p.bounds, slices.Min(p.bounds))
	return p.pack(index, func(fresh []byte) error {
		if !bytes.Equal(fresh, w.Matrices[index]) {
			return fmt.Errorf("its %s is not what the model's files give", p.Matrices[index][0].Name)
		}
		return nil
	})
}

func mapFile(path string, p *plan) (*Weights, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0) // a pipe must not hold us up
	if err != nil {
		return nil, err
	}
	w := &Weights{file: file}
	if err := w.mapChecked(p); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	_ = os.Chtimes(path, time.Time{}, time.Now()) // marks it as used; a read-only cache serves as well
	return w, nil
}

// checksum also brings every page in, so that the first request does not wait for the disk.
func checksum(mapping []byte) (uint32, error) {
	sums := make([]uint32, (len(mapping)+chunkBytes-1)/chunkBytes)
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range sums {
		group.Go(func() (err error) {
			defer debug.SetPanicOnFault(debug.SetPanicOnFault(true)) // a failing disk shows as a fault
			defer func() {
				if fault := recover(); fault != nil {
					err = fmt.Errorf("it cannot be read: %v", fault)
				}
			}()
			sums[i] = crc32.Checksum(mapping[i*chunkBytes:min((i+1)*chunkBytes, len(mapping))], castagnoli)
			return nil
		})
	}
	err := group.Wait()
	return combine(sums), err
}
