package hub

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"baton/internal/model/weights"
	"baton/internal/testmodel"
)

func digestOf(t *testing.T, dir string) (string, error) {
	set, err := weights.Open(dir)
	must(t, err)
	defer func() { must(t, set.Close()) }()
	return set.Digest()
}

func TestDownloadsIntoTheStandardLayout(t *testing.T) {
	for _, model := range []string{"llama", "llama3"} {
		for _, mirror := range []bool{false, true} {
			h := newStandInHub(t, model)
			h.change(func() { h.mirror = mirror })
			dir, root := h.mustFetchAll(t), filepath.Join(h.cacheDir, "models--acme--tiny")
			ref, _ := os.ReadFile(filepath.Join(root, "refs/main"))
			link, _ := os.Readlink(filepath.Join(dir, configFile))
			if dir != filepath.Join(root, "snapshots", firstCommit) || string(ref) != firstCommit || link != "../../blobs/"+etagOf(configFile, h.files[configFile]) {
				t.Errorf("folder %s, ref %q, link %q", dir, ref, link)
			}
			if !isFile(filepath.Join(root, ".no_exist", firstCommit, "special_tokens_map.json")) {
				t.Error("an absent file is not marked")
			}
			got, err := digestOf(t, dir)
			if want, _ := digestOf(t, testmodel.Dir(t, model)); err != nil || got != want {
				t.Errorf("digest %s (%v), want the folder's %s", got, err, want)
			}
		}
	}
}

func TestFoldersAndPathsNeverReachTheHub(t *testing.T) {
	h := newStandInHub(t, "llama")
	t.Chdir(t.TempDir())
	must(t, os.MkdirAll(testModel, 0o755))
	must(t, os.WriteFile("file", nil, 0o644))
	if dir, err := Fetch(t.Context(), testModel, Options{}); err != nil || dir != testModel {
		t.Errorf("got %q, %v", dir, err)
	}
	for _, model := range []string{"", "./absent", "../absent", "/absent", "~/absent", "a/b/c", "absent/", "a--b", "a b", "tiny.gguf"} {
		_, err := Fetch(t.Context(), model, Options{})
		wantError(t, err, "no such folder", "owner/model")
	}
	_, err := Fetch(t.Context(), "file", Options{})
	wantError(t, err, "is a file")
	_, err = Fetch(t.Context(), h.hub.URL+"/"+testModel, Options{})
	wantError(t, err, "is a URL")
	_, err = fetch(t, Options{Revision: "../up"})
	wantError(t, err, `revision "../up"`)
	if requests := h.takeRequests("resolve"); len(requests) > 0 {
		t.Errorf("asked for %v", requests)
	}
}

func TestACachedModelCostsAtMostOneRequest(t *testing.T) {
	for _, c := range []struct {
		revision, offlineVariable string
		want                      int
	}{{"refs/pr/1", "", 1}, {firstCommit, "", 0}, {"refs/pr/1", "HF_HUB_OFFLINE", 0}, {"refs/pr/1", "TRANSFORMERS_OFFLINE", 0}} {
		h := newStandInHub(t, "llama3")
		first, err := fetch(t, Options{Revision: "refs/pr/1"})
		must(t, err)
		h.takeRequests("")
		if c.offlineVariable != "" {
			t.Setenv(c.offlineVariable, "true")
		}
		var progress bytes.Buffer
		var config []byte
		dir, err := Fetch(t.Context(), testModel, Options{Revision: c.revision, Progress: &progress, CheckConfig: func(data []byte) error {
			config = data
			return nil
		}})
		if requests := h.takeRequests("resolve"); err != nil || dir != first || len(requests) != c.want || progress.Len() > 0 {
			t.Errorf("%+v: got %s, %v after %v, saying %q", c, dir, err, requests, &progress)
		}
		if !bytes.Equal(config, h.files[configFile]) {
			t.Errorf("%+v: the config was not checked", c)
		}
	}
}

func TestACachedModelOutlivesTheHub(t *testing.T) {
	h := newStandInHub(t, "llama")
	t.Setenv("HF_HUB_ETAG_TIMEOUT", "1e30")
	h.mustFetchAll(t)
	for _, answer := range []http.HandlerFunc{
		func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusUnauthorized, "GatedRepo") },
		func(http.ResponseWriter, *http.Request) {}, // a captive portal
	} {
		h.takeRequests("")
		h.inject(func(w http.ResponseWriter, r *http.Request, _ string) bool { answer(w, r); return true })
		h.mustFetchAll(t)
		if requests := h.takeRequests("resolve"); len(requests) > 1 {
			t.Errorf("asked for %v", requests)
		}
	}
	h.hub.Close()
	h.mustFetchAll(t)
}

func TestANewCommitIsTakenWholeOrNotAtAll(t *testing.T) {
	h := newStandInHub(t, "llama")
	old := h.mustFetchAll(t)
	h.change(func() { h.commit, h.files[weights.SingleFile] = nextCommit, []byte("retrained") })
	h.injectInStorage(-1, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	_, err := fetch(t, Options{SkipWeights: true})
	must(t, err)
	if dir, err := fetch(t, Options{}); err != nil || dir != old {
		t.Fatalf("got %s, %v; want the old snapshot", dir, err)
	}
	h.inject(nil)
	if dir := h.mustFetchAll(t); filepath.Base(dir) != nextCommit || h.repo().snapshotOf("main").commit != nextCommit {
		t.Errorf("got %s, and main is %s", dir, h.repo().snapshotOf("main").commit)
	}
}

func TestSkipWeightsLeavesThemForLater(t *testing.T) {
	h := newStandInHub(t, "llama")
	dir, err := fetch(t, Options{SkipWeights: true})
	must(t, err)
	if names := filesUnder(t, dir); slices.Contains(names, weights.SingleFile) || !slices.Contains(names, tokenizerFile) {
		t.Errorf("got %v", names)
	}
	t.Setenv("HF_HUB_OFFLINE", "1")
	_, err = fetch(t, Options{SkipWeights: true})
	must(t, err)
	_, err = fetch(t, Options{})
	wantError(t, err, testModel, "HF_HUB_OFFLINE", h.cacheDir)
	t.Setenv("HF_HUB_OFFLINE", "0")
	h.mustFetchAll(t)
}

func TestARefusedConfigStopsTheDownload(t *testing.T) {
	h := newStandInHub(t, "llama")
	unsupported := errors.New("unsupported")
	if _, err := fetch(t, Options{CheckConfig: func([]byte) error { return unsupported }}); !errors.Is(err, unsupported) {
		t.Errorf("got %v", err)
	}
	for _, r := range h.takeRequests("resolve") {
		if r.name != configFile {
			t.Errorf("asked for %s", r.name)
		}
	}
}

func TestTheTokenStaysWithTheHub(t *testing.T) {
	for kind, want := range map[string]string{"resolve": "Bearer secret", "small": "Bearer secret", "storage": ""} {
		h := newStandInHub(t, "llama")
		t.Setenv("HF_TOKEN", "secret")
		h.mustFetchAll(t)
		if requests := h.takeRequests(kind); len(requests) == 0 || slices.ContainsFunc(requests, func(r seen) bool { return r.authorization != want }) {
			t.Errorf("want authorization %q in %v", want, requests)
		}
	}
}

func TestRefusalsSayWhatToDoAndLeaveNothing(t *testing.T) {
	for _, c := range []struct {
		status     int
		code, want string
	}{
		{401, "", "check the spelling"},
		{403, "", "check the spelling"},
		{404, "RepoNotFound", "HF_TOKEN"},
		{401, "GatedRepo", "accept its terms"},
		{404, "RevisionNotFound", `no revision "main"`},
		{404, "EntryNotFound", "no config.json"},
		{429, "", "limiting requests"},
		{503, "", "try again later"},
	} {
		for _, method := range []string{http.MethodHead, http.MethodGet} {
			if method == http.MethodGet && c.code == "RevisionNotFound" {
				continue // downloads name a commit
			}
			h := newStandInHub(t, "llama")
			h.inject(func(w http.ResponseWriter, r *http.Request, _ string) bool {
				if r.Method == method {
					refuse(w, c.status, c.code)
				}
				return r.Method == method
			})
			_, err := fetch(t, Options{})
			wantError(t, err, testModel, c.want)
			wantAbsent(t, h.repo().path())
		}
	}
}

func TestNoNetwork(t *testing.T) {
	h := newStandInHub(t, "llama")
	t.Setenv("HF_HUB_ETAG_TIMEOUT", "0.01")
	h.inject(func(_ http.ResponseWriter, r *http.Request, _ string) bool { <-r.Context().Done(); return true })
	_, err := fetch(t, Options{})
	wantError(t, err, "no answer in 10ms", "HF_HUB_ETAG_TIMEOUT")

	t.Setenv("HF_HUB_ETAG_TIMEOUT", "")
	h.hub.Close()
	_, err = fetch(t, Options{})
	wantError(t, err, "connection refused", "check the network")
	wantAbsent(t, h.cacheDir)
}

func TestABareForbiddenIsNotRecordedAsAbsence(t *testing.T) {
	h := newStandInHub(t, "llama")
	h.inject(func(w http.ResponseWriter, _ *http.Request, name string) bool {
		if name == "chat_template.jinja" {
			w.WriteHeader(http.StatusForbidden)
		}
		return name == "chat_template.jinja"
	})
	_, err := fetch(t, Options{})
	must(t, err)
	h.inject(nil)
	h.mustFetchAll(t)
}

func TestMissingWeights(t *testing.T) {
	const shard = "model-00002-of-00003.safetensors"
	for name, want := range map[string]string{weights.IndexFile: "only safetensors", shard: "lacks its file " + shard} {
		h := newStandInHub(t, "llama3")
		data := h.files[name]
		h.change(func() { delete(h.files, name) })
		_, err := fetch(t, Options{})
		wantError(t, err, want)
		h.change(func() { h.files[name] = data })
		h.mustFetchAll(t)
	}
}

func TestNothingFromTheServerBecomesAPathUnchecked(t *testing.T) {
	for _, key := range []string{"X-Repo-Commit", "ETag", "X-Linked-Etag", "X-Linked-Size"} {
		h := newStandInHub(t, "llama")
		h.inject(func(w http.ResponseWriter, _ *http.Request, _ string) bool {
			w.Header().Set("X-Repo-Commit", firstCommit)
			w.Header().Set("ETag", nextCommit)
			w.Header().Set(key, "../outside")
			return true
		})
		_, err := fetch(t, Options{})
		wantError(t, err, `"../outside"`, "HF_ENDPOINT")
		wantAbsent(t, h.cacheDir)
	}

	h := newStandInHub(t, "llama3")
	h.change(func() { h.files[weights.IndexFile] = []byte(`{"weight_map":{"a":"../outside.safetensors"}}`) })
	_, err := fetch(t, Options{})
	wantError(t, err, weights.IndexFile, "../outside")
	if slices.ContainsFunc(h.takeRequests("resolve"), func(r seen) bool { return strings.Contains(r.name, "outside") }) {
		t.Error("asked for the shard")
	}
}
