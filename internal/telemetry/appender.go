package telemetry

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// appendQueue takes all the lines that a router may collect in one round.
	appendQueue = 1 << 14
	// appendGrace bounds the wait for a disk at shutdown.
	appendGrace = time.Second
)

// Appender adds lines to a file in the background. What a slow or full disk
// cannot take is dropped and counted, so no request ever waits for it.
type Appender struct {
	file    *os.File
	log     *slog.Logger
	lines   chan []byte
	written chan struct{} // closed after the last line
	dropped atomic.Int64

	mu     sync.Mutex
	closed bool
}

// OpenAppender makes the file and its folder if need be, and gives an empty file its heading.
func OpenAppender(path, heading string, log *slog.Logger) (*Appender, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	a := &Appender{file: file, log: log, lines: make(chan []byte, appendQueue), written: make(chan struct{})}
	go a.run(heading)
	return a, nil
}

// OpenEntries starts a JSONL file in dir for this process, which is a "server" or a "disagg" router.
func OpenEntries(dir, kind string, log *slog.Logger) (*Appender, error) {
	host, _ := os.Hostname() // the rest of the name is enough on one machine
	name := fmt.Sprintf("perf_metrics-%s-%s-%d-%s.jsonl", kind, host, os.Getpid(), time.Now().UTC().Format("20060102T150405Z"))
	a, err := OpenAppender(filepath.Join(dir, name), "", log)
	if err != nil {
		return nil, fmt.Errorf("perf_metrics_output_dir: %w: name a folder that can be written", err)
	}
	return a, nil
}

// AppendEntry adds a WorkerEntry or a RouterEntry as a line of JSON, with a "version" beside its fields.
func (a *Appender) AppendEntry(entry any) {
	fields, err := json.Marshal(entry, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		a.dropped.Add(1)
		return
	}
	a.Append(fmt.Appendf(nil, "{\"version\":%d,%s\n", FileVersion, fields[1:]))
}

// Append queues a line, which ends in a line break, and never waits.
func (a *Appender) Append(line []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed || len(a.lines) == cap(a.lines) {
		a.dropped.Add(1)
		return
	}
	a.lines <- line
}

// Dropped is the number of lines that were not written.
func (a *Appender) Dropped() int64 { return a.dropped.Load() }

// Close writes what is queued, unless the disk is stuck.
func (a *Appender) Close() {
	a.mu.Lock()
	a.closed = true
	close(a.lines)
	a.mu.Unlock()
	select {
	case <-a.written:
	case <-time.After(appendGrace):
	}
}

func (a *Appender) run(heading string) {
	defer close(a.written)
	defer func() { _ = a.file.Close() }() // each write has had its own result
	failing := false
	for line := range a.lines {
		err := a.write(heading, line)
		if err != nil {
			a.dropped.Add(1)
		}
		if err != nil && !failing {
			a.log.Warn("metrics are dropped until their file can be written again", "error", err)
		}
		failing = err != nil
	}
}

// write takes back a line that fitted only in part, so that the file stays readable.
func (a *Appender) write(heading string, line []byte) error {
	// Workers may share a file. Where there are no locks, appending is nearly as good.
	_ = syscall.Flock(int(a.file.Fd()), syscall.LOCK_EX)
	defer func() { _ = syscall.Flock(int(a.file.Fd()), syscall.LOCK_UN) }()
	size, err := a.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if size == 0 {
		line = append([]byte(heading), line...)
	}
	n, err := a.file.Write(line)
	if err != nil && n > 0 {
		return errors.Join(err, a.file.Truncate(size))
	}
	return err
}
