package packed

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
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

// A file is the matrices, the size of each, and then a trailer: JSON, padded with spaces.
const sizeBytes, trailerBytes = 8, 4096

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
func write(ctx context.Context, file *os.File, p *plan) (size int64, err error) {
	chunks := &summer{Writer: file}
	if err := writeMatrices(ctx, bufio.NewWriterSize(chunks, chunkBytes), p); err != nil {
		return 0, err
	}
	label := strings.ToValidUTF8(p.Label[max(len(p.Label)-trailerBytes/8, 0):], "?") // short enough to fit, however it is escaped
	text, err := json.Marshal(trailer{formatVersion, p.key, label, p.Packer.Info().Layout, combine(chunks.sums)})
	if err != nil {
		return 0, err
	}
	if _, err := fmt.Fprintf(file, "%s%*s", text, trailerBytes-len(text), ""); err != nil {
		return 0, err
	}
	if size, err = file.Seek(0, io.SeekCurrent); err != nil {
		return 0, err
	}
	return size, file.Truncate(size) // room was reserved for the most that it could take
}

func writeMatrices(ctx context.Context, out *bufio.Writer, p *plan) error {
	var sizes []byte
	for i := range p.bounds {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := p.pack(i, func(matrix []byte) error {
			sizes = binary.LittleEndian.AppendUint64(sizes, uint64(len(matrix)))
			return writeBuffered(out, matrix[:padded(len(matrix))])
		})
		if err != nil {
			return err
		}
	}
	return cmp.Or(writeBuffered(out, sizes), out.Flush())
}

// writeBuffered cuts data, since a write longer than the buffer would bypass it.
func writeBuffered(out *bufio.Writer, data []byte) error {
	for piece := range slices.Chunk(data, chunkBytes) {
		if _, err := out.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// pack lends use a matrix, with its padding as spare capacity, in memory that goes straight back to the system.
func (p *plan) pack(index int, use func([]byte) error) error {
	matrix, err := unix.Mmap(-1, 0, padded(p.bounds[index]), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return err
	}
	adviseHugePages(matrix)
	used, err := p.Packer.PackMatrix(matrix[:p.bounds[index]], p.Matrices[index]...)
	if err == nil {
		err = use(matrix[:used])
	}
	return errors.Join(err, unix.Munmap(matrix))
}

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
	index := slices.Index(p.bounds, slices.Min(p.bounds))
	return p.pack(index, func(fresh []byte) error {
		if !bytes.Equal(fresh, w.Matrices[index]) {
			return fmt.Errorf("its %s is not what the model's files give", p.Matrices[index][0].Name)
		}
		return nil
	})
}
