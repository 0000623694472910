package ranks

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"baton/internal/device/cpu/pool"
)

// The pieces that a link holds in each direction. Gathers are in lockstep, and a few
// stay in the processor's cache. A stage should go on while the next is still busy.
const (
	gatherSlots = 4
	stageSlots  = 128
)

// spinLimit outlasts the usual gap between ranks in a decode step. A rank never yields
// meanwhile: any busy neighbour would keep the core for milliseconds, and stall every rank.
const spinLimit = 500 * time.Microsecond

// side is what one end of a shared link tells the other, each on its own cache lines.
//
// A waiter sets parked and then reads the peer's counter; the peer raises its counter and then
// reads parked. Go's atomics are sequentially consistent, so at least one sees the other's write.
// Whoever clears parked settles it: the peer rings once, or the waiter goes on without the bell.
//
// Nothing here may use Store. Outside the Go heap the race detector makes that a mere release,
// which a later Load can pass, and then both miss. Its Add is a full barrier on every processor.
type side struct {
	sent     atomic.Uint64
	_        [120]byte
	received atomic.Uint64
	_        [120]byte
	parked   atomic.Bool
	_        [124]byte
}

const sharedHeader = 2 * int(unsafe.Sizeof(side{}))

// sharedLink is a link on one host: a ring of pieces in each direction, in memory
// that has no name. Its socket wakes a parked rank, and closes if the peer dies.
type sharedLink struct {
	bell        *net.UnixConn
	memory      []byte
	ours, their *side
	out, in     []byte
	slots       uint64
	ring        [1]byte
}

func newSharedLink(conn *net.UnixConn, maker bool, slots int) (l *sharedLink, err error) {
	l = &sharedLink{bell: conn, slots: uint64(slots)}
	ringBytes, own := slots*pieceBytes, 0
	if maker {
		l.memory, err = offerMemory(conn, sharedHeader+2*ringBytes)
	} else {
		own = 1
		l.memory, err = acceptMemory(conn, sharedHeader+2*ringBytes)
	}
	if err != nil {
		return nil, fmt.Errorf("share memory: %w", err)
	}
	sides, rings := (*[2]side)(unsafe.Pointer(&l.memory[0])), l.memory[sharedHeader:]
	l.ours, l.their = &sides[own], &sides[1-own]
	l.out, l.in = rings[own*ringBytes:], rings[(1-own)*ringBytes:]
	return l, nil
}

func offerMemory(conn *net.UnixConn, size int) ([]byte, error) {
	file, err := namelessFile()
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // the mappings keep it
	if err := file.Truncate(int64(size)); err != nil {
		return nil, err
	}
	if _, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(int(file.Fd())), nil); err != nil {
		return nil, err
	}
	return mapShared(int(file.Fd()), size)
}

func acceptMemory(conn *net.UnixConn, size int) ([]byte, error) {
	rights := make([]byte, unix.CmsgSpace(4))
	_, length, _, _, err := conn.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return nil, err
	}
	missing := errors.New("no file descriptor came: raise ulimit -n")
	messages, err := unix.ParseSocketControlMessage(rights[:length])
	if err != nil || len(messages) != 1 {
		return nil, cmp.Or(err, missing)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) != 1 {
		return nil, cmp.Or(err, missing)
	}
	defer func() { _ = unix.Close(fds[0]) }() // the mapping keeps it
	return mapShared(fds[0], size)
}

func mapShared(fd, size int) ([]byte, error) {
	return unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}

func (l *sharedLink) send(piece []byte, spin bool) error {
	sent := l.ours.sent.Load()
	if err := l.await(spin, func() bool { return sent-l.their.received.Load() < l.slots }); err != nil {
		return err
	}
	copy(l.out[sent%l.slots*pieceBytes:][:pieceBytes], piece)
	l.ours.sent.Add(1)
	return l.wake()
}

func (l *sharedLink) receive(piece []byte, spin bool) error {
	received := l.ours.received.Load()
	if err := l.await(spin, func() bool { return l.their.sent.Load() > received }); err != nil {
		return err
	}
	copy(piece, l.in[received%l.slots*pieceBytes:][:pieceBytes])
	l.ours.received.Add(1)
	return l.wake()
}

func (l *sharedLink) await(spin bool, ready func() bool) error {
	for !ready() && (!spin || !pool.Spin(spinLimit, spinLimit, ready)) {
		l.ours.parked.Swap(true)
		if ready() && l.ours.parked.CompareAndSwap(true, false) {
			break
		}
		if _, err := l.bell.Read(l.ring[:]); err != nil {
			return err
		}
	}
	return nil
}

func (l *sharedLink) wake() (err error) {
	if l.their.parked.Load() && l.their.parked.CompareAndSwap(true, false) {
		_, err = l.bell.Write(l.ring[:])
	}
	return err
}

func (l *sharedLink) free() { _ = unix.Munmap(l.memory) } // it was mapped whole
