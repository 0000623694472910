package packed

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// A file is the matrices and then a trailer: JSON, padded with spaces.
const trailerBytes = 4096

type trailer struct {
	Version int    `json:"version"`
	Key     string `json:"key"`
	Label   string `json:"label"`
	Layout  string `json:"layout"`
	// Checksum is the CRC-32C of the CRC-32Cs of the chunks, which threads can check side by side.
	Checksum uint32 `json:"checksum"`
}

// chunkBytes is a multiple of a huge page, since the system gives those only to whole, aligned writes.
const chunkBytes = 8 << 20

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func combine(sums []uint32) uint32 { return crc32.Checksum(fmt.Append(nil, sums), castagnoli) }

// summer notes the checksum of each write.
type summer struct {
	io.Writer
	sums []uint32
}

func (s *summer) Write(chunk []byte) (int, error) {
	s.sums = append(s.sums, crc32.Checksum(chunk, castagnoli))
	return s.Writer.Write(chunk)
}

// write does not map the file, since a full disk would then be a crash and not an error.
// Nor does it wait for the disk: a file that a power cut has spoilt fails its checksum.
func write(ctx context.Context, file *os.File, p *plan) error {
	chunks := &summer{Writer: file}
	out := bufio.NewWriterSize(chunks, chunkBytes)
	for i, e := range p.extents {
		if err := ctx.Err(); err != nil {
			return err
		}
		padded := p.bytes - e.from
		if i+1 < len(p.extents) {
			padded = p.extents[i+1].from - e.from
		}
		err := p.pack(i, padded, func(matrix []byte) error {
			for piece := range slices.Chunk(matrix, chunkBytes) { // a longer one would bypass the buffer
				if _, err := out.Write(piece); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	label := strings.ToValidUTF8(p.Label[max(len(p.Label)-trailerBytes/8, 0):], "?") // short enough to fit, however it is escaped
	text, err := json.Marshal(trailer{formatVersion, p.key, label, p.Packer.Info().Layout, combine(chunks.sums)})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%s%*s", text, trailerBytes-len(text), "")
	return err
}

// pack lends use a matrix with its padding, in memory that goes straight back to the system.
func (p *plan) pack(index, padded int, use func([]byte) error) error {
	matrix, err := unix.Mmap(-1, 0, padded, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	adviseHugePages(matrix)
	if err = p.Packer.PackMatrix(matrix[:p.extents[index].size()], p.Matrices[index]...); err == nil {
		err = use(matrix)
	}
	return errors.Join(err, unix.Munmap(matrix))
}

func (e extent) size() int { return e.to - e.from }

func readTrailer(file *os.File, size int64) (t trailer, err error) {
	text := make([]byte, trailerBytes)
	if _, err := file.ReadAt(text, size-trailerBytes); err != nil {
		return t, err
	}
	return t, json.Unmarshal(text, &t)
}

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

func (w *Weights) mapChecked(p *plan) error {
	_ = lock(w.file, unix.LOCK_SH) // without it the file may be removed, which leaves the mapping intact
	info, err := w.file.Stat()
	if err != nil {
		return err
	}
	if want := int64(p.bytes + trailerBytes); info.Size() != want {
		return fmt.Errorf("it has %d bytes, want %d", info.Size(), want)
	}
	t, err := readTrailer(w.file, info.Size())
	if err != nil || t.Version != formatVersion || t.Key != p.key {
		return errors.New("its trailer is damaged, or is that of other weights")
	}
	if w.mapping, err = unix.Mmap(int(w.file.Fd()), 0, p.bytes, unix.PROT_READ, unix.MAP_SHARED); err != nil {
		return err
	}
	adviseHugePages(w.mapping)
	sum, err := checksum(w.mapping)
	if err != nil || sum != t.Checksum {
		return cmp.Or(err, errors.New("its checksum is wrong"))
	}
	for _, e := range p.extents {
		w.Matrices = append(w.Matrices, w.mapping[e.from:e.to:e.to])
	}
	return w.compareSample(p)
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

// compareSample packs the smallest matrix afresh, which exposes a file from a build that packs otherwise under the same version.
func (w *Weights) compareSample(p *plan) error {
	smallest := slices.MinFunc(p.extents, func(a, b extent) int { return cmp.Compare(a.size(), b.size()) })
	index := slices.Index(p.extents, smallest)
	return p.pack(index, smallest.size(), func(fresh []byte) error {
		if !bytes.Equal(fresh, w.Matrices[index]) {
			return fmt.Errorf("its %s is not what the model's files give", p.Matrices[index][0].Name)
		}
		return nil
	})
}
