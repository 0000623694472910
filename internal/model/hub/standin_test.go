package hub

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"baton/internal/model/weights"
	"baton/internal/testmodel"
)

const (
	testModel   = "acme/tiny"
	firstCommit = "1111111111111111111111111111111111111111"
	nextCommit  = "2222222222222222222222222222222222222222"
)

// standInHub simulates the hub: small files redirect within its host, and
// weights to storage on another. As a mirror it serves all itself, with no error codes.
type standInHub struct {
	hub, storage *httptest.Server
	cacheDir     string

	mu       sync.Mutex
	files    map[string][]byte
	commit   string
	mirror   bool
	fault    fault
	requests []seen
}

// fault may answer a request in the hub's place, and reports whether it did.
type fault func(w http.ResponseWriter, r *http.Request, name string) bool

type seen struct{ method, kind, name, byteRange, authorization string }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// isolate gives the test its own home and none of the user's hub settings.
func isolate(t *testing.T) (home string) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "TRANSFORMERS_OFFLINE" || name == "XDG_CACHE_HOME" {
			t.Setenv(name, "")
		}
	}
	home = t.TempDir()
	t.Setenv("HOME", home)
	return home
}

func newStandInHub(t *testing.T, model string) *standInHub {
	h := &standInHub{files: map[string][]byte{}, commit: firstCommit, cacheDir: filepath.Join(isolate(t), ".cache/huggingface/hub")}
	dir := testmodel.Dir(t, model)
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		h.files[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name()))
		must(t, err)
	}
	delete(h.files, "reference.json")

	routes := http.NewServeMux()
	routes.HandleFunc("/"+testModel+"/{kind}/{revision}/{name...}", h.serve)
	routes.HandleFunc("/api/models/"+testModel+"/revision/", h.list)
	h.hub, h.storage = httptest.NewServer(routes), httptest.NewServer(routes)
	t.Cleanup(h.hub.Close)
	t.Cleanup(h.storage.Close)
	t.Setenv("HF_ENDPOINT", h.hub.URL+"/")
	return h
}

func etagOf(name string, data []byte) string {
	if strings.HasSuffix(name, ".safetensors") {
		return fmt.Sprintf("%x", sha256.Sum256(data))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data)))
}

func (h *standInHub) serve(w http.ResponseWriter, r *http.Request) {
	kind, revision, name := r.PathValue("kind"), r.PathValue("revision"), r.PathValue("name")
	h.mu.Lock()
	h.requests = append(h.requests, seen{r.Method, kind, name, r.Header.Get("Range"), r.Header.Get("Authorization")})
	data, exists := h.files[name]
	commit, mirror, fault := h.commit, h.mirror, h.fault
	h.mu.Unlock()

	header, etag := w.Header(), fmt.Sprintf("%q", etagOf(name, data))
	switch {
	case fault != nil && fault(w, r, name):
	case !exists && mirror:
		w.WriteHeader(http.StatusNotFound)
	case !slices.Contains([]string{"main", "refs/pr/1", commit}, revision):
		refuse(w, http.StatusNotFound, "RevisionNotFound")
	case !exists:
		refuse(w, http.StatusNotFound, "EntryNotFound")
	case mirror:
		header.Set("X-Repo-Commit", commit)
		header.Set("ETag", "W/"+etag)
		fallthrough
	case kind != "resolve":
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	default:
		header.Set("X-Repo-Commit", commit)
		header.Set("X-Linked-Etag", etag)
		target := fmt.Sprintf("/%s/small/%s/%s", testModel, commit, name)
		if strings.HasSuffix(name, ".safetensors") {
			header.Set("X-Linked-Size", fmt.Sprint(len(data)))
			target = fmt.Sprintf("%s/%s/storage/%s/%s", h.storage.URL, testModel, commit, name)
		}
		http.Redirect(w, r, target, http.StatusTemporaryRedirect)
	}
}

func (h *standInHub) list(w http.ResponseWriter, _ *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.mirror {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	var files []string
	for name := range h.files {
		files = append(files, fmt.Sprintf(`{"rfilename": %q}`, name))
	}
	_, _ = fmt.Fprintf(w, `{"sha": %q, "siblings": [%s]}`, h.commit, strings.Join(files, ","))
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
}

func (h *standInHub) change(edit func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	edit()
}

func (h *standInHub) inject(f fault) { h.change(func() { h.fault = f }) }

// injectInStorage affects the first few downloads of weights, or all if times is negative.
func (h *standInHub) injectInStorage(times int, answer http.HandlerFunc) {
	h.inject(func(w http.ResponseWriter, r *http.Request, _ string) (hit bool) {
		h.change(func() {
			if hit = r.PathValue("kind") == "storage" && times != 0; hit {
				times--
			}
		})
		if hit {
			answer(w, r)
		}
		return hit
	})
}

// takeRequests returns the requests of one kind since it was last called.
func (h *standInHub) takeRequests(kind string) (requests []seen) {
	h.change(func() { requests, h.requests = h.requests, nil })
	return slices.DeleteFunc(requests, func(r seen) bool { return r.kind != kind })
}

func (h *standInHub) repo() repository { return repository{h.cacheDir, testModel} }

func (h *standInHub) weightsBlob() string {
	return h.repo().path("blobs", etagOf(weights.SingleFile, h.files[weights.SingleFile]))
}

// fetch is Fetch without the pauses between retries.
func fetch(t *testing.T, options Options) (string, error) {
	env, err := readEnvironment()
	if err != nil {
		return "", err
	}
	env.retryDelay = 0
	return fetchByName(t.Context(), env, testModel, options)
}

// mustFetchAll checks that a fetch yields the hub's files, and leaves nothing partial.
func (h *standInHub) mustFetchAll(t *testing.T) string {
	t.Helper()
	dir, err := fetch(t, Options{})
	must(t, err)
	if got, want := filesUnder(t, dir), slices.Sorted(maps.Keys(h.files)); !slices.Equal(got, want) {
		t.Fatalf("got files %v, want %v", got, want)
	}
	for name, want := range h.files {
		if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("%s differs (%v)", name, err)
		}
	}
	h.wantNoPartialFile(t)
	return dir
}

func (h *standInHub) wantNoPartialFile(t *testing.T) {
	t.Helper()
	for _, name := range filesUnder(t, h.cacheDir) {
		if strings.HasSuffix(name, ".incomplete") {
			t.Errorf("%s is left", name)
		}
	}
}

func filesUnder(t *testing.T, dir string) (names []string) {
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	return names
}

func wantAbsent(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path); err == nil {
		t.Errorf("%s exists", path)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got error %v, want one line with %q", err, part)
		}
	}
}
