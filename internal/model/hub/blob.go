package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"baton/internal/model/weights/filehash"
)

// store puts a file in a snapshot, downloading it unless its blob is sound.
func (f fetcher) store(ctx context.Context, s snapshot, file remoteFile) error {
	unlock, err := f.lock(ctx, file.etag)
	if err != nil {
		return err
	}
	defer unlock()
	blob := f.repo.path("blobs", file.etag)
	if verify(ctx, blob, file.etag) != nil {
		err = f.makeBlob(ctx, file, blob)
		if errors.Is(err, errMismatch) { // the fault may lie in bytes kept from an earlier run
			err = f.makeBlob(ctx, file, blob)
		}
		if errors.Is(err, errMismatch) {
			return fmt.Errorf("%s arrived corrupt twice and was deleted (%w): check HF_ENDPOINT and any proxy, and try again", file.name, err)
		}
		if err != nil {
			return err
		}
	}
	if isSHA256(file.etag) {
		filehash.Remember(blob, file.etag)
	}
	return s.link(file.name, blob)
}

// makeBlob downloads a file, which gets its name only once it has been checked.
func (f fetcher) makeBlob(ctx context.Context, file remoteFile, blob string) error {
	path := blob + ".incomplete"
	err := f.downloadTo(ctx, file, path)
	if err == nil {
		err = verify(ctx, path, file.etag)
	}
	if err == nil {
		return os.Rename(path, blob)
	}
	if info, statErr := os.Stat(path); statErr == nil && (info.Size() == 0 || errors.Is(err, errMismatch)) {
		return errors.Join(err, os.Remove(path))
	}
	return err
}

func (f fetcher) downloadTo(ctx context.Context, file remoteFile, path string) (err error) {
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, fileMode)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	kept, err := out.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if err := checkSpace(filepath.Dir(path), file, kept); err != nil {
		return err
	}
	meter := newMeter(f.Progress, f.model+"/"+file.name, kept, file.size)
	defer meter.stop()
	d := download{client: f.client, file: file, out: out, have: kept, meter: meter}
	if err := d.run(ctx); err != nil {
		return err
	}
	return out.Sync() // or a power cut could leave a named blob without its bytes
}

// checkSpace fails before a download that cannot fit, rather than after most of it.
func checkSpace(dir string, file remoteFile, kept int64) error {
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) != nil || disk.Blocks == 0 { // some network file systems cannot tell
		return nil
	}
	if need, free := file.size-kept, int64(disk.Bfree*uint64(disk.Bsize)); need > free {
		return fmt.Errorf("%s needs %s, and %s has %s free: %w", file.name, formatBytes(need), dir, formatBytes(free), unix.ENOSPC)
	}
	return nil
}

var errMismatch = errors.New("the bytes do not match the hub's hash")

func isSHA256(etag string) bool { return len(etag) == 2*sha256.Size }

// verify hashes a file as its ETag was made.
func verify(ctx context.Context, path, etag string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // only read
	hash := sha256.New()
	if !isSHA256(etag) {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		hash = sha1.New()
		_, _ = fmt.Fprintf(hash, "blob %d\x00", info.Size()) // a hash never fails
	}
	for err == nil {
		if err = ctx.Err(); err == nil {
			_, err = io.CopyN(hash, file, 16<<20)
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	if fmt.Sprintf("%x", hash.Sum(nil)) != etag {
		return errMismatch
	}
	return nil
}
