package packed

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"baton/internal/model/filelock"
)

const (
	finalSuffix = ".packed"
	draftSuffix = ".packing"
	// spareBytes of the disk are left to others.
	spareBytes = 1 << 30
)

// ownName keeps the cache from touching anything else in its folder.
var ownName = regexp.MustCompile(`^[0-9a-f]{32}\.pack(ed|ing)$`)

// Entry is one file of a cache.
type Entry struct {
	Path          string
	Label, Layout string // empty if the file is unfinished or damaged
	Bytes         int64
	Used          time.Time // when a worker last started from it
	InUse         bool
}

// List returns the files of the cache in dir, the one that was used longest ago first.
func List(dir string) ([]Entry, error) {
	files, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var entries []Entry
	for _, f := range files {
		if info, err := f.Info(); err == nil && info.Mode().IsRegular() && ownName.MatchString(f.Name()) {
			entries = append(entries, describe(filepath.Join(dir, f.Name()), info))
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return a.Used.Compare(b.Used) })
	return entries, err
}

func describe(path string, info fs.FileInfo) Entry {
	e := Entry{Path: path, Bytes: info.Size(), Used: info.ModTime()}
	if file, err := os.Open(path); err == nil {
		t, _ := readTrailer(file, e.Bytes) // the label stays empty
		e.Label, e.Layout, e.InUse = t.Label, t.Layout, inUse(file)
		_ = file.Close() // only read
	}
	return e
}

// inUse takes the file's lock if it is free. Where there are no locks, no file is in use.
func inUse(file *os.File) bool {
	taken, err := filelock.Take(file)
	return !taken && err == nil
}

// Remove deletes the file unless a process is using it, when deleting would free nothing.
func (e Entry) Remove() (removed bool, err error) {
	file, err := os.Open(e.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }() // only locked
	if inUse(file) {
		return false, nil
	}
	err = os.Remove(e.Path)
	return err == nil, err
}

// reserve makes room for a draft. The draft takes its full size first, so that other processes count it.
func (c Cache) reserve(draft *os.File, size int64) error {
	if err := errors.Join(draft.Truncate(0), draft.Truncate(size)); err != nil {
		return err
	}
	entries, err := List(c.Dir)
	var disk unix.Statfs_t
	if err := errors.Join(err, unix.Statfs(c.Dir, &disk)); err != nil {
		return err
	}
	var total, removable int64
	for _, e := range entries {
		if total += e.Bytes; !e.InUse {
			removable += e.Bytes
		}
	}
	free := int64(disk.Bavail * uint64(disk.Bsize))
	overLimit, overDisk := total-c.MaxBytes, size+spareBytes-free
	switch {
	case overLimit > removable:
		return fmt.Errorf("%d bytes of weights do not fit in weight_cache_config.max_bytes, %d, beside those in use", size, c.MaxBytes)
	case overDisk > removable:
		return fmt.Errorf("%d bytes of weights would leave under %d free on the disk of %s", size, spareBytes, c.Dir)
	}
	return evict(entries, max(overLimit, overDisk))
}

// evict removes abandoned drafts, and the oldest files until so many bytes are freed.
func evict(entries []Entry, bytes int64) error {
	for _, draftsOnly := range []bool{true, false} {
		for _, e := range entries {
			if strings.HasSuffix(e.Path, draftSuffix) != draftsOnly || !draftsOnly && bytes <= 0 {
				continue
			}
			if removed, err := e.Remove(); err != nil {
				return err
			} else if removed {
				bytes -= e.Bytes
			}
		}
	}
	return nil
}
