package hub

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"baton/internal/gguf"
)

var (
	namePattern   = regexp.MustCompile(`^(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}$`)
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
	// An ETag is a git blob's SHA-1 or, for a large file, a SHA-256.
	etagPattern = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
)

// classify accepts an existing folder or GGUF file, or a well-formed hub name.
func classify(model string) (isLocal bool, err error) {
	const wanted = "give a folder with config.json and safetensors weights, a .gguf file, or a Hugging Face name like owner/model or owner/model-GGUF:Q4_K_M"
	info, err := os.Stat(model)
	switch {
	case err == nil && (info.IsDir() || gguf.Is(model)):
		return true, nil
	case err == nil:
		return false, fmt.Errorf("model %q is a file: %s", model, wanted)
	case isName(model):
		return false, nil
	case strings.Contains(model, "://"):
		return false, fmt.Errorf("model %q is a URL: %s", model, wanted)
	case errors.Is(err, fs.ErrNotExist):
		return false, fmt.Errorf("model %q: no such folder or file; %s", model, wanted)
	default:
		return false, fmt.Errorf("model %q: %w", model, err)
	}
}

func isName(model string) bool {
	model, tag, tagged := strings.Cut(model, ":")
	if tagged && (!tagPattern.MatchString(tag) || !isPlainPath(tag)) {
		return false
	}
	// "--" stands for "/" in the cache, so two names could share a folder.
	return namePattern.MatchString(model) && !strings.Contains(model, "--") && !strings.Contains(model, "..") &&
		!strings.HasSuffix(model, ".safetensors") && !strings.HasSuffix(model, ".gguf")
}

// checkRevision makes sure that a revision can name a file under refs/.
func checkRevision(revision string) error {
	if !filepath.IsLocal(revision) || filepath.Clean(revision) != revision || revision == "." {
		return fmt.Errorf("revision %q is malformed: give a branch, a tag or a full commit hash", revision)
	}
	return nil
}
