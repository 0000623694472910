package packed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"baton/internal/idle"
	"baton/internal/model/filelock"
)

const (
	lockPoll = 25 * time.Millisecond
	// stalledAfter is how long a process that is packing may write nothing before others go on without it.
	stalledAfter = 2 * time.Minute
)

// draft is a file that is being packed. Its lock, which the system frees if we die, is the right to pack it.
type draft struct {
	*os.File
	published bool
}

// claim waits for the draft at path, for as long as its holder makes progress.
func claim(ctx context.Context, path string) (*draft, error) {
	var written time.Time
	for still := time.Duration(0); still < stalledAfter; still += lockPoll { // counted, since we may have been suspended together
		if d, err := tryClaim(path); d != nil || err != nil {
			return d, err
		}
		if info, err := os.Stat(path); err == nil && !info.ModTime().Equal(written) {
			written, still = info.ModTime(), 0
		}
		if !idle.For(ctx, lockPoll) {
			return nil, ctx.Err()
		}
	}
	return nil, fmt.Errorf("the process that holds %s has written nothing for %s", path, stalledAfter)
}

// tryClaim returns nil if another process has the draft.
func tryClaim(path string) (*draft, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o644)
	if err != nil {
		return nil, err
	}
	taken, err := filelock.Take(file)
	if taken {
		return &draft{File: file}, nil
	} else if err != nil {
		err = fmt.Errorf("lock %s: %w", path, err)
	}
	return nil, errors.Join(err, file.Close())
}

// publish gives the finished file its name. From then on it is held as any reader holds it.
func (d *draft) publish(path string) error {
	if err := os.Rename(d.Name(), path); err != nil {
		return err
	}
	d.published = true
	return filelock.Share(d.File)
}

// release ignores errors: a draft that is left is removed by the next process that packs.
func (d *draft) release() {
	if !d.published {
		_ = os.Remove(d.Name())
	}
	_ = d.Close()
}
