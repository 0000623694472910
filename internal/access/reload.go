package access

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// reloadInterval keeps a burst of handshakes from reading the files for each.
const reloadInterval = time.Second

// A reloader holds a value that is parsed from files, and follows their changes.
// It compares contents, since a renewal may swap a link and keep size and time.
type reloader[T any] struct {
	paths []string
	parse func(files [][]byte) (T, error)
	log   *slog.Logger

	mu        sync.Mutex
	value     T
	files     [][]byte
	checked   time.Time
	complaint string // the last one logged
}

func newReloader[T any](log *slog.Logger, parse func([][]byte) (T, error), paths ...string) (*reloader[T], error) {
	r := &reloader[T]{paths: paths, parse: parse, log: log}
	_, err := r.reload()
	return r, err
}

// current keeps the last good value while the files are unreadable or half renewed.
func (r *reloader[T]) current() T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.checked) < reloadInterval {
		return r.value
	}
	switch changed, err := r.reload(); {
	case changed:
		r.complaint = ""
		r.log.Info("loaded a renewed certificate", "file", r.paths[0])
	case err != nil && err.Error() != r.complaint:
		r.complaint = err.Error()
		r.log.Warn("keeping the previous certificate", "error", err)
	}
	return r.value
}

func (r *reloader[T]) reload() (changed bool, err error) {
	r.checked = time.Now()
	files := make([][]byte, len(r.paths))
	for i, path := range r.paths {
		if files[i], err = os.ReadFile(path); err != nil {
			return false, err
		}
	}
	if slices.EqualFunc(files, r.files, bytes.Equal) {
		return false, nil
	}
	value, err := r.parse(files)
	if err != nil {
		return false, fmt.Errorf("%s: %w", strings.Join(r.paths, ", "), err)
	}
	r.value, r.files = value, files
	return true, nil
}
