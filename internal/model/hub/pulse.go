package hub

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const pulseInterval = time.Second

// pulse keeps changing a lock file that this process holds, so that those who wait can tell
// that it runs. Its own waits have deadlines, so a holder that runs either gets on or gives up.
func pulse(file *os.File) (stop func()) {
	host, _ := os.Hostname() // only for messages
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for beats := 0; ; beats++ {
			// On a full disk there is no pulse, but then no download lasts either.
			_, _ = file.WriteAt(fmt.Appendf(nil, "pid %d on %s\n%d\n", os.Getpid(), host, beats), 0)
			select {
			case <-time.After(pulseInterval):
			case <-stopping:
				_ = file.Truncate(0) // or the next holder, if it is another program, would pass for this one
				return
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

// signs is what a lock's holder changes as it works: Baton its pulse, and huggingface_hub the blob.
type signs struct{ pulse, blobs string }

func (r repository) readSigns(lock string) (s signs) {
	pulse, _ := os.ReadFile(r.lockPath(lock)) // what cannot be read shows no sign
	s.pulse = string(pulse)
	entries, _ := os.ReadDir(r.path("blobs"))
	for _, entry := range entries {
		if !strings.Contains(entry.Name(), lock) {
			continue
		}
		if info, err := os.Stat(filepath.Join(r.path("blobs"), entry.Name())); err == nil {
			s.blobs += fmt.Sprintln(info.Name(), info.Size(), info.ModTime().UnixNano())
		}
	}
	return s
}

func (s signs) holder() string {
	if name, _, _ := strings.Cut(s.pulse, "\n"); strings.HasPrefix(name, "pid ") {
		return fmt.Sprintf("the process with %.100s", name)
	}
	return "another process"
}
