package packed

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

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
