// Package filehash remembers the SHA-256 of large files between runs, by path,
// size and modification time. Records live in baton/sha256 under the user's cache
// folder. They only save time: one that cannot be read or written is done without.
package filehash

import (
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
)

const formatVersion = 1

// identity is what must be unchanged for a remembered hash to hold.
type identity struct {
	Version       int    `json:"version"`
	Path          string `json:"path"`
	Size          int64  `json:"size"`
	ModifiedNanos int64  `json:"modified_ns"`
}

type record struct {
	File   identity `json:"file"`
	SHA256 string   `json:"sha256"`
	// Check exposes a damaged record, which would make a sound file look corrupt.
	Check string `json:"check"`
}

// SHA256 returns the hash of an open file in hex, without moving its offset.
func SHA256(file *os.File) (string, error) {
	before, err := file.Stat()
	if err != nil {
		return "", err
	}
	id, identified := identify(file.Name(), before)
	if identified {
		if sum, ok := recall(id); ok {
			return sum, nil
		}
	}
	hash := sha256.New()
	if _, err := io.CopyBuffer(hash, io.NewSectionReader(file, 0, before.Size()), make([]byte, 256<<10)); err != nil {
		return "", err
	}
	after, err := file.Stat()
	if err != nil {
		return "", err
	}
	if after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime()) {
		return "", fmt.Errorf("%s changed while it was being read: start again once it is complete", file.Name())
	}
	sum := fmt.Sprintf("%x", hash.Sum(nil))
	if identified {
		remember(id, sum)
	}
	return sum, nil
}

// Remember records the hash of a file that the caller has just written and hashed.
func Remember(path, sum string) {
	info, err := os.Stat(path)
	if err != nil {
		return
	}
	if id, ok := identify(path, info); ok {
		remember(id, sum)
	}
}

// identify fails if path no longer leads to the file that info describes.
func identify(path string, info fs.FileInfo) (identity, bool) {
	path, err := filepath.Abs(path)
	if err != nil {
		return identity{}, false
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return identity{}, false
	}
	now, err := os.Stat(path)
	return identity{formatVersion, path, info.Size(), info.ModTime().UnixNano()}, err == nil && os.SameFile(info, now)
}

func hashText(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func recordPath(id identity) (string, error) {
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "baton", "sha256", hashText(id.Path)+".json"), err
}

func recall(id identity) (sum string, ok bool) {
	path, err := recordPath(id)
	if err != nil {
		return "", false
	}
	data, err := os.ReadFile(path)
	var r record
	if err != nil || json.Unmarshal(data, &r) != nil {
		return "", false
	}
	return r.SHA256, r.File == id && r.Check == hashText(r.SHA256)
}

func remember(id identity, sum string) {
	if err := write(record{id, sum, hashText(sum)}); err != nil {
		slog.Debug("cannot remember a file's hash", "file", id.Path, "error", err)
	}
}

func write(r record) error {
	path, err := recordPath(r.File)
	if err != nil {
		return err
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// A reader that meets a partly written record rejects it, and hashes the file.
	if err := os.WriteFile(path, data, 0o644); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
