package hub

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"baton/internal/idle"
	"baton/internal/model/filelock"
)

const (
	lockPoll       = 50 * time.Millisecond
	quietLockPolls = 10 // a shorter wait is not worth a line
	// lockPatience outlasts the gaps between the writes of huggingface_hub, which may gather much first.
	lockPatience = 5 * time.Minute
)

// lock takes one of the repository's locks, which the system frees if we die.
// It waits for as long as the holder shows signs of progress.
func (f fetcher) lock(ctx context.Context, name string) (unlock func(), err error) {
	path := f.repo.lockPath(name)
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return nil, err
	}
	var seen signs
	patience, still := max(lockPatience, f.client.stallTimeout), time.Duration(0)
	for polls := 0; ; polls++ {
		file, err := tryLock(path)
		if err != nil {
			return nil, err
		}
		if file != nil {
			stop := pulse(file)
			return func() {
				stop()
				_ = file.Close() // what was written is worth nothing now
			}, nil
		}
		if polls == quietLockPolls {
			say(f.Progress, "Waiting for another process that is downloading %s", f.model)
		}
		if polls%int(pulseInterval/lockPoll) == 0 {
			if now := f.repo.readSigns(name); now != seen {
				seen, still = now, 0
			} else if still += pulseInterval; still >= patience { // counted, since we may have been suspended together
				return nil, fmt.Errorf("%s holds %s, but has made no progress for %v: end it or let it run, and try again; if it is only slow, raise HF_HUB_DOWNLOAD_TIMEOUT above that",
					seen.holder(), path, patience)
			}
		}
		if !idle.For(ctx, lockPoll) {
			return nil, ctx.Err()
		}
	}
}

// tryLock returns the locked file, or nil if another holds it.
func tryLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return nil, err
	}
	taken, err := filelock.Take(file)
	if taken {
		return file, nil
	} else if err != nil {
		err = fmt.Errorf("lock %s: %w; set HF_HUB_CACHE to a folder on a file system that has flock", path, err)
	}
	return nil, errors.Join(err, file.Close())
}
