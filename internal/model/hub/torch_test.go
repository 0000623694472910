package hub

import (
	"errors"
	"path/filepath"
	"testing"

	"baton/internal/model/weights"
)

func TestATorchFileIsFetchedOnlyIfAskedForAndThereIsNoBetter(t *testing.T) {
	h := newStandInHub(t, "llama")
	h.files[weights.TorchFile] = []byte("pickled")
	if dir, err := fetch(t, Options{OrTorchFile: true}); err != nil || isFile(filepath.Join(dir, weights.TorchFile)) {
		t.Errorf("it came beside safetensors, or %v", err)
	}

	h = newStandInHub(t, "llama")
	h.files[weights.TorchFile] = []byte("pickled")
	delete(h.files, weights.SingleFile)
	if _, err := fetch(t, Options{}); !errors.Is(err, errNoSafetensors) {
		t.Errorf("unasked, got %v", err)
	}
	for _, offline := range []string{"", "1"} {
		t.Setenv("HF_HUB_OFFLINE", offline)
		if dir, err := fetch(t, Options{OrTorchFile: true}); err != nil || weights.OrTorchFile(dir) != filepath.Join(dir, weights.TorchFile) {
			t.Errorf("with HF_HUB_OFFLINE=%s, got %s, %v", offline, dir, err)
		}
	}
}
