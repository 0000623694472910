package shm

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"baton/internal/transfer"
)

// socketPrefix puts a socket in the abstract namespace, which has no files, and which
// processes share exactly when they share a host and a network namespace.
const socketPrefix = "@baton-kv-"

// New returns the transport. It holds nothing but its channels.
func New() transfer.Transport { return transport{} }

type transport struct{}

func (transport) Name() string { return Name }

func (transport) Close() error { return nil }

// Open binds the receiving end's socket, to which the sending end will post the memory.
func (transport) Open(end transfer.End, size int) (transfer.Channel, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("make a socket: %w", err)
	}
	c := &channel{end: end, size: size, socket: socket, descriptor: rand.Text()}
	if end == transfer.Receiving {
		c.descriptor = socketPrefix + c.descriptor
		if err := unix.Bind(socket, &unix.SockaddrUnix{Name: c.descriptor}); err != nil {
			return nil, errors.Join(fmt.Errorf("bind a socket: %w", err), c.Close())
		}
	}
	return c, nil
}

type channel struct {
	end    transfer.End
	size   int
	socket int // -1 once connected
	// descriptor is the receiving end's socket, or a secret that marks the sending end's post.
	descriptor string
	region     []byte
}

func (c *channel) Descriptor() []byte { return []byte(c.descriptor) }

func (c *channel) Region() []byte { return c.region }

// Send has nothing to do, since both ends map the same pages.
func (*channel) Send(context.Context, []transfer.Span) error { return nil }

// Receive has nothing to do either.
func (*channel) Receive(context.Context, []transfer.Span) error { return nil }

// Settle has nothing to do, since no other channel ever gets these pages.
func (*channel) Settle() {}

func (c *channel) Connect(_ context.Context, peer []byte) error {
	defer c.closeSocket()
	if c.end == transfer.Sending {
		return c.post(string(peer))
	}
	return c.collect(peer)
}

func (c *channel) post(address string) error {
	if !strings.HasPrefix(address, socketPrefix) {
		return errors.New("the descriptor names no socket of a Baton worker")
	}
	file, err := unix.MemfdCreate("baton-kv", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return fmt.Errorf("make shared memory: %w", err)
	}
	defer closeFile(file)
	// Taking the pages now turns a lack of memory into an error, where a later touch would be a crash.
	if err := unix.Fallocate(file, 0, 0, int64(c.size)); err != nil {
		return fmt.Errorf("reserve %d bytes of shared memory: %w", c.size, err)
	}
	if _, err := unix.FcntlInt(uintptr(file), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL); err != nil {
		return fmt.Errorf("seal shared memory: %w", err)
	}
	if err := unix.Sendmsg(c.socket, []byte(c.descriptor), unix.UnixRights(file), &unix.SockaddrUnix{Name: address}, 0); err != nil {
		return fmt.Errorf("the other worker is on another host or in another network namespace: %w", err)
	}
	return c.mapFile(file, unix.PROT_READ|unix.PROT_WRITE)
}

// collect does not wait, since the sending end has posted before its descriptor is known here.
func (c *channel) collect(secret []byte) error {
	for {
		mark, control := make([]byte, len(secret)+1), make([]byte, unix.CmsgSpace(4))
		marked, controlled, _, _, err := unix.Recvmsg(c.socket, mark, control, unix.MSG_CMSG_CLOEXEC)
		if err != nil {
			return fmt.Errorf("the other worker's memory has not come: %w", err)
		}
		files := filesIn(control[:controlled])
		genuine := len(files) == 1 && subtle.ConstantTimeCompare(mark[:marked], secret) == 1
		if genuine {
			err = c.mapSealed(files[0])
		}
		for _, file := range files {
			closeFile(file)
		}
		if genuine {
			return err
		}
	}
}

func filesIn(control []byte) (files []int) {
	messages, _ := unix.ParseSocketControlMessage(control) // the kernel wrote it
	for i := range messages {
		if more, err := unix.ParseUnixRights(&messages[i]); err == nil {
			files = append(files, more...)
		}
	}
	return files
}

// mapSealed takes only memory that cannot shrink, since a read past its end would kill the process.
func (c *channel) mapSealed(file int) error {
	var stat unix.Stat_t
	seals, err := unix.FcntlInt(uintptr(file), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 || unix.Fstat(file, &stat) != nil || stat.Size != int64(c.size) {
		return fmt.Errorf("the other worker's memory is not sealed at %d bytes", c.size)
	}
	return c.mapFile(file, unix.PROT_READ)
}

func (c *channel) mapFile(file, protection int) (err error) {
	if c.region, err = unix.Mmap(file, 0, c.size, protection, unix.MAP_SHARED|unix.MAP_POPULATE); err != nil {
		return fmt.Errorf("map shared memory: %w", err)
	}
	return nil
}

func (c *channel) Close() error {
	c.closeSocket()
	if c.region == nil {
		return nil
	}
	region := c.region
	c.region = nil
	return unix.Munmap(region)
}

func (c *channel) closeSocket() {
	if c.socket >= 0 {
		closeFile(c.socket)
		c.socket = -1
	}
}

func closeFile(file int) { _ = unix.Close(file) } // nothing is buffered in it
