package shm

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"baton/internal/transfer"
	"baton/internal/transfer/transfertest"
)

func TestSharedMemoryConforms(t *testing.T) {
	transfertest.Run(t, func(*testing.T) transfer.Backend { return transfer.Backend{Transport: New(), OrTCP: true} })
	if maps, err := os.ReadFile("/proc/self/maps"); err != nil || strings.Contains(string(maps), "baton-kv") {
		t.Errorf("shared memory is still mapped, or %v", err)
	}
}

func open(t *testing.T, end transfer.End, size int) transfer.Channel {
	c, err := New().Open(end, size)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// No name in a file system means that a killed worker leaves nothing, and that /dev/shm may be small.
func TestTheMemoryIsInNoFileSystem(t *testing.T) {
	if err := open(t, transfer.Sending, 4096).Connect(t.Context(), open(t, transfer.Receiving, 4096).Descriptor()); err != nil {
		t.Fatal(err)
	}
	if maps, err := os.ReadFile("/proc/self/maps"); err != nil || !strings.Contains(string(maps), "/memfd:baton-kv (deleted)") {
		t.Errorf("the memory is not anonymous, or %v", err)
	}
}

func TestOnlyThePeersSealedMemoryIsMapped(t *testing.T) {
	for want, post := range map[string]func(to transfer.Channel) (mark []byte){
		"has not come": func(to transfer.Channel) []byte {
			_ = open(t, transfer.Sending, 4096).Connect(t.Context(), to.Descriptor())
			return []byte("of another sender")
		},
		"sealed at 4096 bytes": func(to transfer.Channel) []byte {
			short := open(t, transfer.Sending, 100)
			_ = short.Connect(t.Context(), to.Descriptor())
			return short.Descriptor()
		},
		"not sealed": func(to transfer.Channel) []byte {
			file, _ := unix.MemfdCreate("unsealed", unix.MFD_CLOEXEC)
			defer closeFile(file)
			_ = unix.Ftruncate(file, 4096)
			_ = unix.Sendmsg(open(t, transfer.Sending, 0).(*channel).socket, []byte("mark"), unix.UnixRights(file), &unix.SockaddrUnix{Name: string(to.Descriptor())}, 0)
			return []byte("mark")
		},
	} {
		receiving := open(t, transfer.Receiving, 4096)
		if err := receiving.Connect(t.Context(), post(receiving)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestASenderPostsToNoOtherKindOfSocket(t *testing.T) {
	for peer, want := range map[string]string{t.TempDir() + "/socket": "names no socket", socketPrefix + "elsewhere": "another host"} {
		if err := open(t, transfer.Sending, 4096).Connect(t.Context(), []byte(peer)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", peer, err, want)
		}
	}
}
