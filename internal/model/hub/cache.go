package hub

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"baton/internal/model/weights"
)

const (
	configFile    = "config.json"
	tokenizerFile = "tokenizer.json"
)

var optionalFiles = []string{
	"generation_config.json", tokenizerFile, "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
}

// Modes leave sharing to the umask, as huggingface_hub does.
const (
	folderMode = 0o777
	fileMode   = 0o666
)

// repository is one model's part of the cache:
//
//	models--OWNER--NAME/blobs/ETAG             a checked file
//	                    blobs/ETAG.incomplete  a download to resume
//	                    snapshots/COMMIT/FILE  a link to a blob
//	                    .no_exist/COMMIT/FILE  the commit lacks this file
//	                    refs/REVISION          holds a commit
//	.locks/models--OWNER--NAME/ETAG.lock       held while that blob is written
//
// Baton also holds baton.lock there for as long as it changes the repository.
type repository struct{ cacheDir, model string }

func (r repository) folderName() string { return "models--" + strings.ReplaceAll(r.model, "/", "--") }

func (r repository) path(parts ...string) string {
	return filepath.Join(r.cacheDir, r.folderName(), filepath.Join(parts...))
}

func (r repository) lockPath(name string) string {
	return filepath.Join(r.cacheDir, ".locks", r.folderName(), name+".lock")
}

// snapshotOf returns what a revision last meant: an empty snapshot if unknown.
func (r repository) snapshotOf(revision string) snapshot {
	if commitPattern.MatchString(revision) {
		return snapshot{r, revision}
	}
	data, err := os.ReadFile(r.path("refs", revision))
	if commit := strings.TrimSpace(string(data)); err == nil && commitPattern.MatchString(commit) {
		return snapshot{r, commit}
	}
	return snapshot{repo: r}
}

func (r repository) writeRef(revision, commit string) error {
	path := r.path("refs", revision)
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	draft := path + ".incomplete"
	err := os.WriteFile(draft, []byte(commit), fileMode)
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft) // it may not exist, and err says what went wrong
	}
	return err
}

// removeEmptyFolders clears up after a download that stored nothing.
func (r repository) removeEmptyFolders() {
	for _, dir := range []string{r.path("blobs"), r.path()} {
		if info, err := os.Lstat(dir); err == nil && info.IsDir() {
			_ = os.Remove(dir) // fails unless it is empty
		}
	}
}

// snapshot is the files of one commit.
type snapshot struct {
	repo   repository
	commit string
}

func (s snapshot) dir() string             { return s.repo.path("snapshots", s.commit) }
func (s snapshot) path(name string) string { return filepath.Join(s.dir(), name) }
func (s snapshot) has(name string) bool    { return s.commit != "" && isFile(s.path(name)) }

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// settled reports whether the file is here or known not to exist.
func (s snapshot) settled(name string) bool {
	return s.has(name) || isFile(s.repo.path(".no_exist", s.commit, name))
}

// usable reports whether the snapshot has every file that is not optional.
func (s snapshot) usable(o Options) bool {
	return s.has(configFile) && (o.SkipWeights || s.hasWeights(o))
}

// complete reports whether the hub has nothing to add.
func (s snapshot) complete(o Options) bool {
	return s.usable(o) && !slices.ContainsFunc(optionalFiles, func(name string) bool { return !s.settled(name) })
}

func (s snapshot) hasWeights(o Options) bool {
	if s.has(weights.SingleFile) || o.OrTorchFile && s.has(weights.TorchFile) && !s.has(weights.IndexFile) {
		return true
	}
	shards, err := s.shards()
	return err == nil && !slices.ContainsFunc(shards, func(name string) bool { return !s.has(name) })
}

func (s snapshot) shards() ([]string, error) {
	data, err := os.ReadFile(s.path(weights.IndexFile))
	if err != nil {
		return nil, err
	}
	index, err := weights.ParseIndex(data)
	if err != nil {
		return nil, fmt.Errorf("%s is unusable: %w; delete it and try again, or pick another revision", s.path(weights.IndexFile), err)
	}
	return index.Shards(), nil
}

// link gives a blob its name in the snapshot.
func (s snapshot) link(name, blob string) error {
	path := s.path(name)
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	if s.has(name) { // the blob was missing, and its old link works again
		return nil
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Symlink(target, path)
}

func (s snapshot) markAbsent(name string) error {
	path := s.repo.path(".no_exist", s.commit, name)
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	return os.WriteFile(path, nil, fileMode)
}
