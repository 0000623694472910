package hub

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

// waitForLock lets a holder work beside a waiter, in fake time, and returns how the wait ended.
func waitForLock(t *testing.T, hold func(f fetcher) (work func())) (waited time.Duration, err error) {
	f := fetcher{repo: newStandInHub(t, "llama").repo(), client: &client{}, Options: Options{Progress: io.Discard}}
	must(t, os.MkdirAll(filepath.Dir(f.repo.lockPath("blob")), folderMode))
	must(t, os.MkdirAll(f.repo.path("blobs"), folderMode))
	synctest.Test(t, func(t *testing.T) {
		began, work, worked := time.Now(), hold(f), make(chan struct{})
		go func() {
			defer close(worked)
			work()
		}()
		var unlock func()
		if unlock, err = f.lock(t.Context(), "blob"); err == nil {
			unlock()
		}
		waited = time.Since(began)
		<-worked
	})
	return waited, err
}

func TestALockIsAwaitedWhileItsHolderRuns(t *testing.T) {
	const busy = lockPatience + time.Minute
	waited, err := waitForLock(t, func(f fetcher) func() {
		unlock, err := f.lock(t.Context(), "blob")
		must(t, err)
		return func() {
			time.Sleep(busy)
			unlock()
		}
	})
	if err != nil || waited < busy {
		t.Errorf("after %v: %v", waited, err)
	}
}

// The holder has no pulse. It writes its blob for a while, as huggingface_hub would, and freezes.
func TestALockIsGivenUpOnceItsHolderShowsNoProgress(t *testing.T) {
	const busy = 2 * time.Minute
	waited, err := waitForLock(t, func(f fetcher) func() {
		file, err := tryLock(f.repo.lockPath("blob"))
		must(t, err)
		t.Cleanup(func() { must(t, file.Close()) })
		_, err = fmt.Fprintln(file, "pid 7 on elsewhere")
		must(t, err)
		return func() {
			time.Sleep(busy)
			must(t, os.WriteFile(f.repo.path("blobs", "blob.incomplete"), []byte("more"), fileMode))
		}
	})
	wantError(t, err, "pid 7 on elsewhere", "blob.lock", "no progress for 5m0s", "end it")
	if waited < busy+lockPatience || waited > busy+lockPatience+2*pulseInterval {
		t.Errorf("it waited %v", waited)
	}
}
