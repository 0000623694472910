package main

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

const weightsFile = "model.safetensors"

// A standInHub serves the tiny Llama under any name. A name's last part may
// choose a fault: unknown, gated, mamba, corrupt or stalled.
type standInHub struct {
	url             string
	dir             string
	weightDownloads atomic.Int32
	stalled         chan struct{}
}

func newStandInHub(t *testing.T) *standInHub {
	hub := &standInHub{dir: testmodel.Dir(t, "llama"), stalled: make(chan struct{}, 1)}
	server := httptest.NewServer(hub)
	t.Cleanup(server.Close)
	hub.url = server.URL
	return hub
}

func (h *standInHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	repo, _, _ := strings.Cut(r.URL.Path, "/resolve/")
	fault, name := path.Base(repo), path.Base(r.URL.Path)
	refuse := func(status int, code string) {
		w.Header().Set("X-Error-Code", code)
		w.WriteHeader(status)
	}
	switch fault {
	case "unknown":
		refuse(http.StatusNotFound, "RepoNotFound")
		return
	case "gated":
		refuse(http.StatusUnauthorized, "GatedRepo")
		return
	}
	w.Header().Set("X-Repo-Commit", strings.Repeat("c", 40))
	data, err := os.ReadFile(filepath.Join(h.dir, name))
	if err != nil {
		refuse(http.StatusNotFound, "EntryNotFound")
		return
	}
	if name != weightsFile {
		if fault == "mamba" {
			data = asMamba(data)
		}
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data))))
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(data))
		return
	}
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(data)))
	if r.Method == http.MethodGet {
		h.weightDownloads.Add(1)
		switch fault {
		case "corrupt":
			data[len(data)-1]++
		case "stalled":
			h.stalled <- struct{}{}
			<-r.Context().Done()
		}
	}
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(data))
}

func asMamba(config []byte) []byte {
	return []byte(strings.NewReplacer(`"LlamaForCausalLM"`, `"MambaForCausalLM"`, `"llama"`, `"mamba"`).Replace(string(config)))
}

// damaged returns a copy of the tiny Llama with one file changed.
func damaged(t *testing.T, name string, change func([]byte) []byte) string {
	t.Helper()
	dir := testmodel.Copy(t, "llama")
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, name), change(data), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestBadInputGivesOneMessageAndLeavesNothing(t *testing.T) {
	t.Parallel()
	hub := newStandInHub(t).url
	down, busyPort := listen(t)
	go hangUp(down)
	cut := damaged(t, weightsFile, func(data []byte) []byte { return data[:len(data)/2] })
	garbled := damaged(t, weightsFile, func(data []byte) []byte { return bytes.Repeat([]byte{0xff}, len(data)) })
	mistyped := testproc.WriteFile(t, "worker.yaml", "kv_cache_config:\n  max_token: 64\n")
	mooncake := testproc.WriteFile(t, "worker.yaml", "cache_transceiver_config:\n  backend: MOONCAKE\n")

	for name, c := range map[string]struct {
		hub  string
		args []string
		want string
	}{
		"unknown model":          {hub, []string{"org/unknown"}, "org/unknown"},
		"gated model":            {hub, []string{"org/gated"}, "gated.*HF_TOKEN"},
		"no network":             {"http://" + down.Addr().String(), []string{"org/tiny"}, "org/tiny.*" + down.Addr().String()},
		"offline":                {"", []string{"org/tiny"}, "offline mode"},
		"corrupt download":       {hub, []string{"org/corrupt"}, weightsFile},
		"architecture on a hub":  {hub, []string{"org/mamba"}, "[Mm]amba"},
		"architecture in folder": {"", []string{damaged(t, "config.json", asMamba)}, "[Mm]amba"},
		"cut weights":            {"", []string{cut}, weightsFile},
		"garbled weights":        {"", []string{garbled}, weightsFile},
		"port in use":            {"", []string{"org/tiny", "--port", busyPort}, "127.0.0.1:" + busyPort + ".*in use"},
		"mistyped key":           {"", []string{"org/tiny", "--config", mistyped}, `worker.yaml:2: kv_cache_config.max_token: unknown key: did you mean max_tokens\?`},
		"transport not built":    {"", []string{"org/tiny", "--config", mooncake}, `"MOONCAKE" is not built yet`},
	} {
		for _, command := range []string{"serve", "up"} {
			t.Run(command+"/"+name, func(t *testing.T) {
				t.Parallel()
				home := t.TempDir()
				args := append([]string{command, "--host", "127.0.0.1", "--port", "0"}, c.args...)
				p := testproc.StartCommand(t, isolated(home, c.hub, args...))
				wantOneMessage(t, p, c.want)
				for _, path := range filesUnder(t, home) {
					if strings.Contains(path, "incomplete") {
						t.Errorf("%s is left half written", path)
					}
				}
			})
		}
	}
}
