// Package packed keeps a shard's matrices on disk in the form that a device computes
// on, and maps them, so that the workers of a host share one copy and start at once.
// The cache only saves time and memory: after any error the caller packs its own copy.
package packed

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"baton/internal/device"
)

// formatVersion is raised when the file's form changes, or the values that a source yields.
const formatVersion = 2

// DirVariable names the cache's folder in the environment.
const DirVariable = "BATON_WEIGHT_CACHE"

// DefaultDir is the folder to use when no option names one.
func DefaultDir() (string, error) {
	if dir := os.Getenv(DirVariable); dir != "" {
		return dir, nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "baton", "weights"), err
}

// Packer is the part of a device that packs.
type Packer interface {
	Info() device.Info
	PackedBytes(parts ...device.Source) (int, error)
	PackMatrix(dst []byte, parts ...device.Source) (used int, err error)
}

// Cache is a folder of packed weights. Any number of processes may use it at once.
type Cache struct {
	Dir      string
	MaxBytes int64
	Log      *slog.Logger
}

// Request is some matrices to be had packed.
type Request struct {
	Label string // for people
	// Source must change whenever the matrices' values do.
	Source   string
	Matrices [][]device.Source // the parts of each
	Packer   Packer
}

// plan is a request with its file's name and the most that the file can hold.
type plan struct {
	Request
	key    string
	bounds []int // the PackedBytes of each matrix
	bytes  int   // before the trailer
}

// padded keeps the next matrix aligned.
func padded(size int) int { return (size + device.PackedAlignment - 1) &^ (device.PackedAlignment - 1) }

func newPlan(r Request) (*plan, error) {
	p, key := &plan{Request: r}, fmt.Appendln(nil, formatVersion, r.Packer.Info().Layout, r.Source)
	for _, parts := range r.Matrices {
		size, err := r.Packer.PackedBytes(parts...)
		if err != nil {
			return nil, err
		}
		for _, part := range parts {
			key = fmt.Appendln(key, part.Name, part.DType, part.Shape, part.Transposed, size)
		}
		p.bounds, p.bytes = append(p.bounds, size), p.bytes+padded(size)+sizeBytes
	}
	p.key = fmt.Sprintf("%.16x", sha256.Sum256(key))
	return p, nil
}

// Open maps a request's matrices, which it packs first unless the cache has them sound.
// Of several processes that want the same, one packs and the others wait.
func (c Cache) Open(ctx context.Context, r Request) (*Weights, error) {
	p, err := newPlan(r)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(c.Dir, p.key+finalSuffix)
	if w, err := mapFile(path, p); err == nil {
		return w, nil
	}
	if err := os.MkdirAll(c.Dir, 0o700); err != nil { // the model may be private
		return nil, err
	}
	draft, err := claim(ctx, filepath.Join(c.Dir, p.key+draftSuffix))
	if err != nil {
		return nil, err
	}
	defer draft.release()
	w, err := mapFile(path, p)
	if err == nil {
		return w, nil // another process was packing it
	}
	if !errors.Is(err, fs.ErrNotExist) {
		c.Log.Warn("packing the weights again, since the cached ones are unusable", "file", path, "cause", err)
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	return c.rebuild(ctx, draft, path, p)
}

func (c Cache) rebuild(ctx context.Context, d *draft, path string, p *plan) (*Weights, error) {
	start := time.Now()
	if err := c.reserve(d.File, int64(p.bytes+trailerBytes)); err != nil {
		return nil, err
	}
	size, err := write(ctx, d.File, p)
	if err != nil {
		return nil, err
	}
	if err := d.publish(path); err != nil {
		return nil, err
	}
	c.Log.Info("packed the weights for later starts", "file", path, "bytes", size, "took", time.Since(start).Round(time.Millisecond))
	return mapFile(path, p)
}
