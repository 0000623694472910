package packed

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"baton/internal/device"
)

// simulatedPacker fills a matrix with its own byte, and counts how often it packs the large one.
type simulatedPacker struct {
	layout  string
	fill    byte
	large   int
	failure error
	packed  atomic.Int32
}

func (p *simulatedPacker) Info() device.Info { return device.Info{Layout: p.layout} }

func (p *simulatedPacker) PackedBytes(parts ...device.Source) (int, error) {
	return 5 * parts[0].Shape[0] / 4, nil // more than it uses
}

func (p *simulatedPacker) PackMatrix(dst []byte, parts ...device.Source) (int, error) {
	dst = dst[:parts[0].Shape[0]]
	copy(dst, bytes.Repeat([]byte{p.fill}, len(dst)))
	if len(dst) != p.large {
		return len(dst), nil
	}
	p.packed.Add(1)
	return len(dst), p.failure
}

func (p *simulatedPacker) request(source string) Request {
	matrices := [][]device.Source{{{Name: "small", Shape: []int{100}}}, {{Name: "large", Shape: []int{p.large}}}}
	return Request{Label: "model " + source, Source: source, Matrices: matrices, Packer: p}
}

func newPacker() *simulatedPacker { return &simulatedPacker{layout: "v1", fill: 7, large: 100_000} }

func newCache(t *testing.T) Cache {
	return Cache{Dir: filepath.Join(t.TempDir(), "weights"), MaxBytes: 1 << 30, Log: slog.New(slog.DiscardHandler)}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// use opens, checks and closes a request's weights, and returns their path.
func use(t *testing.T, c Cache, p *simulatedPacker, source string) string {
	t.Helper()
	w, err := c.Open(t.Context(), p.request(source))
	if err != nil {
		t.Error(err)
		return ""
	}
	if bytes.Count(w.Matrices[0], []byte{p.fill}) != 100 || bytes.Count(w.Matrices[1], []byte{p.fill}) != p.large {
		t.Error("the mapped bytes are not the packed ones")
	}
	if err := w.Close(); err != nil {
		t.Error(err)
	}
	return w.Path()
}

func wantLabels(t *testing.T, c Cache, want ...string) {
	t.Helper()
	entries, err := List(c.Dir)
	var got []string
	for _, e := range entries {
		got = append(got, strings.TrimPrefix(e.Label, "model "))
	}
	if slices.Sort(got); err != nil || !slices.Equal(got, want) {
		t.Errorf("the cache holds %q (%v), want %q", got, err, want)
	}
}

func TestConcurrentStartersPackOnce(t *testing.T) {
	c, p := newCache(t), newPacker()
	p.large = 2*chunkBytes + 1000
	var starters sync.WaitGroup
	for range 4 {
		starters.Go(func() { use(t, c, p, "a") })
	}
	if starters.Wait(); p.packed.Load() != 1 {
		t.Errorf("packed %d times", p.packed.Load())
	}
	wantLabels(t, c, "a")
}

func TestASpoiltFileIsPackedAgain(t *testing.T) {
	c, p := newCache(t), newPacker()
	path := use(t, c, p, "a")
	other, err := os.ReadFile(use(t, c, p, "b"))
	check(t, err)
	for name, spoil := range map[string]func([]byte) []byte{
		"cut":           func(data []byte) []byte { return data[:len(data)-1] },
		"empty":         func([]byte) []byte { return nil },
		"a flipped bit": func(data []byte) []byte { data[50_000] ^= 1; return data },
		"another's":     func([]byte) []byte { return other },
		"older":         func(data []byte) []byte { return bytes.Replace(data, []byte(`"version":2`), []byte(`"version":1`), 1) },
		"packed otherwise under the same version": func(data []byte) []byte { p.fill++; return data },
	} {
		data, err := os.ReadFile(path)
		check(t, err)
		check(t, os.WriteFile(path, spoil(data), 0o600))
		p.packed.Store(0)
		use(t, c, p, "a")
		if use(t, c, p, "a"); p.packed.Load() != 1 {
			t.Errorf("%s: packed %d times", name, p.packed.Load())
		}
	}
	if p.layout = "v2"; use(t, c, p, "a") == path {
		t.Error("two layouts share a file")
	}
}

func TestAFailureLeavesNoFile(t *testing.T) {
	c, p := newCache(t), newPacker()
	wantError := func(c Cache, want string) {
		t.Helper()
		if _, err := c.Open(t.Context(), p.request("a")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
	wantError(Cache{Dir: filepath.Join(os.DevNull, "weights")}, "not a directory")
	wantError(Cache{Dir: c.Dir, MaxBytes: 1000}, "max_bytes")
	p.failure = errors.New("unreadable")
	wantError(c, "unreadable")
	wantLabels(t, c)
}

func TestTheOldestUnusedFilesMakeRoom(t *testing.T) {
	c, p := newCache(t), newPacker()
	c.MaxBytes = 350_000
	held, err := c.Open(t.Context(), p.request("a"))
	check(t, err)
	for i, path := range []string{held.Path(), use(t, c, p, "b"), use(t, c, p, "c")} {
		check(t, os.Chtimes(path, time.Time{}, time.Unix(int64(1+i), 0)))
	}
	foreign, abandoned := filepath.Join(c.Dir, "notes.packed"), filepath.Join(c.Dir, strings.Repeat("0", 32)+draftSuffix)
	check(t, errors.Join(os.WriteFile(foreign, nil, 0o600), os.WriteFile(abandoned, nil, 0o600)))
	use(t, c, p, "b")
	use(t, c, p, "d")
	wantLabels(t, c, "a", "b", "d")
	check(t, held.Close())
	check(t, os.Remove(foreign))
}

func TestAStalledPackerIsNotAwaitedForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "draft")
		stalled, err := tryClaim(path)
		check(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := claim(ctx, path); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a cancelled wait gives %v", err)
		}
		if _, err := claim(t.Context(), path); err == nil || !strings.Contains(err.Error(), "has written nothing") {
			t.Errorf("a long wait gives %v", err)
		}
		check(t, stalled.Close()) // as if it had been killed
		d, err := claim(t.Context(), path)
		check(t, err)
		d.release()
	})
}
