//go:build integration

package hub

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const realModel = "HuggingFaceTB/SmolLM2-135M-Instruct"

var realFiles = []string{
	"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "model.safetensors",
}

// huggingfaceHub has Python get the files and inspect the cache. It returns the snapshot.
func huggingfaceHub(t *testing.T) string {
	python := os.Getenv("BATON_TEST_PYTHON")
	if python == "" {
		t.Fatal("BATON_TEST_PYTHON is not set: run make integration")
	}
	const script = `
import os, sys, huggingface_hub as hub
paths = [hub.hf_hub_download(sys.argv[1], name) for name in sys.argv[2:]]
cache = hub.scan_cache_dir()
assert not cache.warnings, cache.warnings
assert [list(repo.refs) for repo in cache.repos] == [["main"]], cache
print(os.path.dirname(paths[0]))`
	command := exec.CommandContext(t.Context(), python, append([]string{"-c", script, realModel}, realFiles...)...)
	command.Stderr = t.Output()
	out, err := command.Output()
	must(t, err)
	return strings.TrimSpace(string(out))
}

func useEmptyCache(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	t.Setenv("HF_HUB_CACHE", filepath.Join(dir, "hub"))
	t.Setenv("XDG_CACHE_HOME", dir)
}

func TestHuggingfaceHubReadsOurDownload(t *testing.T) {
	useEmptyCache(t)
	dir, err := Fetch(t.Context(), realModel, Options{Progress: t.Output()})
	must(t, err)
	t.Setenv("HF_HUB_OFFLINE", "1")
	if theirs := huggingfaceHub(t); theirs != dir {
		t.Errorf("huggingface_hub finds %s, and we wrote %s", theirs, dir)
	}
}

func TestWeReadHuggingfaceHubsDownload(t *testing.T) {
	useEmptyCache(t)
	theirs := huggingfaceHub(t)
	for _, offline := range []string{"1", "0"} {
		t.Setenv("HF_HUB_OFFLINE", offline)
		var progress strings.Builder
		dir, err := Fetch(t.Context(), realModel, Options{Progress: &progress})
		if err != nil || dir != theirs || progress.Len() > 0 {
			t.Errorf("offline %s: got %s, %v, saying %q; want %s", offline, dir, err, &progress, theirs)
		}
	}
	_, err := digestOf(t, theirs)
	must(t, err)
}
