package hub

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// newGGUFHub serves files that hold their own names.
func newGGUFHub(t *testing.T, names ...string) *standInHub {
	h := newStandInHub(t, "llama")
	clear(h.files)
	for _, name := range names {
		h.files[name] = []byte(name)
	}
	return h
}

func wantFile(t *testing.T, model, want string) (path string) {
	t.Helper()
	path, err := Fetch(t.Context(), model, Options{})
	if content, _ := os.ReadFile(path); err != nil || string(content) != want {
		t.Errorf("%s gives %s, %v; want %s", model, path, err, want)
	}
	return path
}

func TestATagPicksOneGGUFModelFromTheListing(t *testing.T) {
	parts := []string{"Q6_K/odd-Q6_K-00001-of-00002.gguf", "Q6_K/odd-Q6_K-00002-of-00002.gguf"}
	names := append([]string{"odd-UD-Q4_K_M.gguf", "odd-Q4_K_M.gguf", "odd-BF16.gguf", "odd.f16.gguf", "mmproj-F16.gguf", "odd-Q6_K_L.gguf", "../up-Q4_0.gguf"}, parts...)
	for tag, want := range map[string][]string{"": names[1:2], ":q4_k_m": names[1:2], ":F16": names[3:4], ":Q6_K": parts, ":odd-Q6_K_L.gguf": names[5:6]} {
		h := newGGUFHub(t, names...)
		path := wantFile(t, testModel+tag, want[0])
		if got := filesUnder(t, h.repo().snapshotOf("main").dir()); !slices.Equal(got, want) {
			t.Errorf("%s downloads %v", tag, got)
		}
		h.hub.Close()
		t.Setenv("HF_HUB_OFFLINE", "1")
		if again := wantFile(t, testModel+tag, want[0]); again != path {
			t.Errorf("offline, %s gives %s", tag, again)
		}
	}
	newGGUFHub(t, names...)
	_, err := Fetch(t.Context(), testModel+":Q4_0", Options{})
	wantError(t, err, "no GGUF file of type Q4_0", "odd-Q4_K_M.gguf")
	_, err = Fetch(t.Context(), testModel+":a/../../up.gguf", Options{})
	wantError(t, err, "no such folder or file")
}

func TestAMirrorWithoutAListingIsAskedForTheUsualNames(t *testing.T) {
	for _, name := range []string{"tiny-Q8_0.gguf", "tiny.Q8_0.gguf", "tiny-q8_0.gguf"} {
		newGGUFHub(t, name).mirror = true
		wantFile(t, testModel+":Q8_0", name)
		_, err := Fetch(t.Context(), testModel+":Q4_0", Options{})
		wantError(t, err, "usual names", testModel+":FILE.gguf")
	}
	if got := usualNames("acme/Tiny-GGUF", "")[0]; got != "Tiny-Q4_K_M.gguf" {
		t.Errorf("the first name is %s", got)
	}
}

func TestACachedGGUFFileCostsOneRequestAndFollowsTheHub(t *testing.T) {
	const name, model = "tiny-Q8_0.gguf", testModel + ":Q8_0"
	h := newGGUFHub(t, name)
	wantFile(t, model, name)
	h.takeRequests("")
	wantFile(t, model, name)
	if requests := h.takeRequests("resolve"); len(requests) != 1 {
		t.Errorf("asked for %v", requests)
	}
	h.change(func() { h.commit, h.files[name] = nextCommit, []byte("retrained") })
	if path := wantFile(t, model, "retrained"); !strings.HasSuffix(path, filepath.Join(nextCommit, name)) {
		t.Errorf("got %s", path)
	}
	h.hub.Close()
	wantFile(t, model, "retrained")
}

func TestSafetensorsBeatGGUFUnlessATagAsks(t *testing.T) {
	h := newStandInHub(t, "llama")
	h.files["tiny-Q8_0.gguf"] = []byte("tiny-Q8_0.gguf")
	path := wantFile(t, testModel+":Q8_0", "tiny-Q8_0.gguf")
	if dir, err := fetch(t, Options{}); err != nil || dir != filepath.Dir(path) {
		t.Errorf("got %s, %v", dir, err)
	}
}
