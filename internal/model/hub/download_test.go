package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"baton/internal/model/weights"
)

// sendPiece starts a right answer, but sends only its first n bytes.
func sendPiece(w http.ResponseWriter, r *http.Request, data []byte, n int) {
	var from int
	_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from)
	w.Header().Set("Content-Length", fmt.Sprint(len(data)-from))
	w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, len(data)-1, len(data)))
	w.WriteHeader(http.StatusPartialContent)
	_, _ = w.Write(data[from:min(from+n, len(data))])
	w.(http.Flusher).Flush()
}

func (h *standInHub) takeRanges() (ranges []string) {
	for _, r := range h.takeRequests("storage") {
		ranges = append(ranges, r.byteRange)
	}
	return ranges
}

func TestADownloadThatKeepsBreakingButGainsFinishes(t *testing.T) {
	h := newStandInHub(t, "llama")
	data := h.files[weights.SingleFile]
	h.injectInStorage(-1, func(w http.ResponseWriter, r *http.Request) { sendPiece(w, r, data, 10_000) })
	h.mustFetchAll(t)
	if ranges := h.takeRanges(); len(ranges) != len(data)/10_000+1 || ranges[2] != "bytes=20000-" {
		t.Errorf("asked for %q", ranges)
	}
}

func TestRetriesAreBoundedAndTheNextRunResumes(t *testing.T) {
	h := newStandInHub(t, "llama")
	data := h.files[weights.SingleFile]
	h.injectInStorage(-1, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(data[:1000]) }) // deaf to Range
	_, err := fetch(t, Options{})
	wantError(t, err, "cannot get model.safetensors", "try again")
	if ranges := h.takeRanges(); len(ranges) != downloadAttempts {
		t.Errorf("asked for %q", ranges)
	}
	wantAbsent(t, h.weightsBlob())
	wantAbsent(t, h.repo().path("refs"))

	h.inject(nil)
	h.mustFetchAll(t)
	if ranges := h.takeRanges(); !slices.Equal(ranges, []string{"bytes=1000-"}) {
		t.Errorf("asked for %q", ranges)
	}
}

func TestAStalledDownloadIsRetried(t *testing.T) {
	h := newStandInHub(t, "llama")
	t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.3")
	data := h.files[weights.SingleFile]
	h.injectInStorage(1, func(w http.ResponseWriter, r *http.Request) {
		sendPiece(w, r, data, 1000)
		<-r.Context().Done()
	})
	h.mustFetchAll(t)
	if ranges := h.takeRanges(); len(ranges) < 2 {
		t.Errorf("asked for %q", ranges)
	}
}

func TestWhateverAnEarlierRunLeftIsUsedOrReplaced(t *testing.T) {
	data := newStandInHub(t, "llama").files[weights.SingleFile]
	for _, c := range []struct {
		suffix string
		left   []byte
		want   []string
	}{
		{".incomplete", data, nil},
		{".incomplete", []byte("junk"), []string{"bytes=4-", ""}},
		{".incomplete", make([]byte, len(data)+1), []string{""}},
		{"", data, nil},
		{"", make([]byte, len(data)), []string{""}},
	} {
		h := newStandInHub(t, "llama")
		must(t, os.MkdirAll(h.repo().path("blobs"), 0o755))
		must(t, os.WriteFile(h.weightsBlob()+c.suffix, c.left, 0o644))
		h.mustFetchAll(t)
		if ranges := h.takeRanges(); !slices.Equal(ranges, c.want) {
			t.Errorf("%d bytes in blob%s: asked for %q, want %q", len(c.left), c.suffix, ranges, c.want)
		}
	}
}

func TestCorruptBytesAreDeleted(t *testing.T) {
	for _, name := range []string{tokenizerFile, weights.SingleFile} {
		for _, excess := range []int{0, 1} {
			h := newStandInHub(t, "llama")
			data := h.files[name]
			h.inject(func(w http.ResponseWriter, r *http.Request, asked string) bool {
				hit := r.Method == http.MethodGet && asked == name
				if hit {
					_, _ = w.Write(make([]byte, len(data)+excess))
				}
				return hit
			})
			_, err := fetch(t, Options{})
			wantError(t, err, name+" arrived corrupt")
			wantAbsent(t, h.repo().path("blobs", etagOf(name, data)))
			wantAbsent(t, h.repo().path("snapshots", firstCommit, name))
			h.wantNoPartialFile(t)
		}
	}
}

func TestAHubThatGivesNoSize(t *testing.T) {
	h := newStandInHub(t, "llama")
	etag := etagOf(weights.SingleFile, h.files[weights.SingleFile])
	h.inject(func(w http.ResponseWriter, r *http.Request, name string) bool {
		hit := r.Method == http.MethodHead && name == weights.SingleFile
		if hit {
			w.Header().Set("X-Repo-Commit", firstCommit)
			w.Header().Set("ETag", etag)
		}
		return hit
	})
	h.mustFetchAll(t)
}

func TestTheRemedyForADamagedBlobWorks(t *testing.T) {
	h := newStandInHub(t, "llama")
	dir, blob := h.mustFetchAll(t), h.weightsBlob()
	downloaded, err := os.Stat(blob)
	must(t, err)
	damaged := bytes.Clone(h.files[weights.SingleFile])
	damaged[len(damaged)-1] ^= 1
	must(t, os.WriteFile(blob, damaged, 0o644))

	// With its old time the damage goes unseen: the download's hash is not made again.
	must(t, os.Chtimes(blob, time.Time{}, downloaded.ModTime()))
	_, err = digestOf(t, dir)
	must(t, err)

	must(t, os.Chtimes(blob, time.Time{}, downloaded.ModTime().Add(time.Second)))
	_, err = digestOf(t, dir)
	wantError(t, err, "is corrupt", "delete", filepath.Base(blob))
	must(t, os.Remove(blob))
	_, err = digestOf(t, h.mustFetchAll(t))
	must(t, err)
}

func TestADownloadThatCannotFitIsNotStarted(t *testing.T) {
	h := newStandInHub(t, "llama")
	h.inject(func(w http.ResponseWriter, _ *http.Request, name string) bool {
		if name == weights.SingleFile {
			w.Header().Set("X-Repo-Commit", firstCommit)
			w.Header().Set("X-Linked-Etag", strings.Repeat("a", 64))
			w.Header().Set("X-Linked-Size", fmt.Sprint(int64(1)<<60))
		}
		return name == weights.SingleFile
	})
	_, err := fetch(t, Options{})
	wantError(t, err, "model.safetensors needs", "no space left", "HF_HUB_CACHE")
	h.wantNoPartialFile(t)
}

func TestACacheThatCannotBeWritten(t *testing.T) {
	newStandInHub(t, "llama")
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o644))
	t.Setenv("HF_HUB_CACHE", file)
	_, err := fetch(t, Options{})
	wantError(t, err, file, "writable", "HF_HUB_CACHE")
}

// flock keeps open files apart whether or not they are in one process.
func TestFetchesAtOnceDownloadOnce(t *testing.T) {
	h := newStandInHub(t, "llama3")
	var group errgroup.Group
	for range 4 {
		group.Go(func() error {
			dir, err := fetch(t, Options{})
			if names, _ := os.ReadDir(dir); err == nil && len(names) != len(h.files) {
				return fmt.Errorf("returned with only %v", names)
			}
			return err
		})
	}
	must(t, group.Wait())
	if ranges := h.takeRanges(); len(ranges) != 3 {
		t.Errorf("%d downloads of 3 shards", len(ranges))
	}
}

type writerFunc func(p []byte)

func (f writerFunc) Write(p []byte) (int, error) { f(p); return len(p), nil }

func TestWaitsForABlobsLockUntilCancelled(t *testing.T) {
	h := newStandInHub(t, "llama")
	unlock, err := fetcher{repo: h.repo(), client: &client{}}.lock(t.Context(), filepath.Base(h.weightsBlob()))
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err = Fetch(ctx, testModel, Options{Progress: writerFunc(func(line []byte) {
		if bytes.HasPrefix(line, []byte("Waiting for another process")) {
			cancel()
		}
	})})
	if ranges := h.takeRanges(); !errors.Is(err, context.Canceled) || len(ranges) > 0 {
		t.Errorf("got %v after %d downloads", err, len(ranges))
	}
	unlock()
	h.mustFetchAll(t)
}

func TestCancellingKeepsOnlyWhatCanBeResumed(t *testing.T) {
	h := newStandInHub(t, "llama")
	data := bytes.Repeat([]byte("weights "), smallFileBytes/8)
	h.change(func() { h.files[weights.SingleFile] = data })
	h.injectInStorage(1, func(w http.ResponseWriter, r *http.Request) {
		sendPiece(w, r, data, len(data)/2)
		<-r.Context().Done()
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := Fetch(ctx, testModel, Options{Progress: writerFunc(func(line []byte) {
		if bytes.Contains(line, []byte("50%")) {
			cancel()
		}
	})})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantAbsent(t, h.weightsBlob())

	var progress strings.Builder
	_, err = fetch(t, Options{Progress: &progress})
	must(t, err)
	want := "Resuming acme/tiny/model.safetensors (4.0 MB of 8.0 MB)\n  model.safetensors: 75%\n  model.safetensors: 100%\n"
	if progress.String() != want {
		t.Errorf("progress is %q, want %q", &progress, want)
	}
}

func TestABarStopsWhetherOrNotItIsFull(t *testing.T) {
	screen, err := os.Create(filepath.Join(t.TempDir(), "screen"))
	must(t, err)
	for _, have := range []int64{0, 60, 100} {
		m := newBarMeter(screen, 20, 100)
		m.show(have)
		m.stop()
		if m.bar.Completed() != (have == 100) {
			t.Errorf("at %d bytes, completed is %v", have, m.bar.Completed())
		}
	}
	must(t, screen.Close())
}
