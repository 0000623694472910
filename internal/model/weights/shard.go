package weights

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"baton/internal/model/weights/filehash"
)

// shard is one open file of weights. It is read, never mapped, so that its
// pages do not count as ours and a file cut later is an error, not a crash.
type shard struct {
	*os.File
	entries []entry
}

func openShard(path string) (*shard, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s is missing: download or copy the model again", path)
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular(): // opening a pipe would wait for ever
		return nil, corrupt(path, errors.New("it is not a regular file"))
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	list := readHeader
	if filepath.Base(path) == TorchFile {
		list = readTorchIndex
	}
	entries, err := list(file, info.Size())
	if err != nil {
		return nil, errors.Join(corrupt(path, err), file.Close())
	}
	return &shard{file, entries}, nil
}

var sha256Name = regexp.MustCompile(`^[0-9a-f]{64}$`)

// sha256 hashes the file and, in a hub cache, holds it to its blob's name.
func (s *shard) sha256() (string, error) {
	sum, err := filehash.SHA256(s.File)
	if err != nil {
		return "", err
	}
	if want := filepath.Base(hubBlob(s.Name())); sha256Name.MatchString(want) && sum != want {
		return "", corrupt(s.Name(), fmt.Errorf("its SHA-256 is %s, not the one in its blob's name", sum))
	}
	return sum, nil
}

// hubBlob returns the blob that path links to if it is in a hub cache, or "".
// Only one link is followed: a blob may itself link to a store with other names.
func hubBlob(path string) string {
	target, err := os.Readlink(path)
	if err != nil || filepath.Base(filepath.Dir(target)) != "blobs" {
		return ""
	}
	if filepath.IsAbs(target) {
		return target
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return ""
	}
	return filepath.Join(dir, target)
}

// unsupported is a cause that a sound file may have too, so that a new copy would not help.
type unsupported string

func (u unsupported) Error() string { return string(u) }

// corrupt adds the file and the remedy to a cause. In a hub cache the remedy
// names the real file, since deleting a link would leave the damage in place.
func corrupt(path string, cause error) error {
	if _, ok := errors.AsType[unsupported](cause); ok {
		return fmt.Errorf("%s cannot be read: %w; convert it to safetensors", path, cause)
	}
	remedy := "download or copy it again"
	if stored, err := filepath.EvalSymlinks(path); err == nil && hubBlob(path) != "" {
		remedy = fmt.Sprintf("delete %s and start again with the model's name to download it afresh", stored)
	}
	return fmt.Errorf("%s is corrupt: %w; %s", path, cause, remedy)
}
