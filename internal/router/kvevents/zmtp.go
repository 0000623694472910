package kvevents

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// This file is the connecting end of ZMTP 3.0 with the NULL mechanism. A ZeroMQ library would
// hide what matters here, which is when a connection is lost, and would trust a frame's size.

const (
	moreFlag, longFlag, commandFlag = 1, 2, 4

	greetingBytes = 64
	// maxMessageBytes is room for a batch that stores ten million tokens.
	maxMessageBytes = 64 << 20
	maxFrames       = 8

	handshakeTimeout = 5 * time.Second
)

// errOversize is a message that is not read at all, so the connection is of no more use.
var errOversize = fmt.Errorf("a message has over %d frames or %d MiB", maxFrames, maxMessageBytes>>20)

// partners gives the type of socket that each of ours must find at the other end.
var partners = map[string][]string{"SUB": {"PUB", "XPUB"}, "DEALER": {"ROUTER"}}

type socket struct {
	conn   net.Conn
	reader *bufio.Reader
	detach func() bool
}

// open connects as a socket of some type, which is closed when ctx ends.
func open(ctx context.Context, dial Dialer, address, kind string) (*socket, error) {
	dialing, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	conn, err := dial(dialing, "tcp", address)
	if err != nil {
		return nil, err
	}
	s := &socket{conn, bufio.NewReader(conn), context.AfterFunc(ctx, func() { _ = conn.Close() })}
	s.allow(handshakeTimeout)
	if err := s.handshake(kind); err != nil {
		s.close()
		return nil, fmt.Errorf("greet %s: %w", address, err)
	}
	_ = conn.SetDeadline(time.Time{}) // on failure, so will the next read
	return s, nil
}

func (s *socket) close() {
	s.detach()
	_ = s.conn.Close() // nothing is waiting to be sent
}

// allow bounds the reads and writes from now on.
func (s *socket) allow(d time.Duration) {
	_ = s.conn.SetDeadline(time.Now().Add(d)) // on failure, so will they
}

func (s *socket) handshake(kind string) error {
	greeting := make([]byte, greetingBytes)
	copy(greeting, "\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f\x03\x00NULL")
	if _, err := s.conn.Write(greeting); err != nil {
		return err
	}
	if _, err := io.ReadFull(s.reader, greeting); err != nil {
		return err
	}
	if greeting[0] != 0xff || greeting[9]&1 == 0 || greeting[10] < 3 || string(greeting[12:17]) != "NULL\x00" {
		return errors.New("it does not speak ZeroMQ 3 or later without encryption")
	}
	if _, err := s.conn.Write(appendFrame(nil, commandFlag, append([]byte("\x05READY"), socketType(kind)...))); err != nil {
		return err
	}
	_, ready, err := s.readFrame(maxMessageBytes)
	if err != nil {
		return err
	}
	for _, partner := range partners[kind] {
		if bytes.Contains(ready, socketType(partner)) {
			return nil
		}
	}
	return fmt.Errorf("it is not a %s socket: the ports for events and for replay may be swapped, or overlap", partners[kind][0])
}

func socketType(kind string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte("\x0bSocket-Type"), uint32(len(kind))), kind...)
}

func appendFrame(to []byte, flags byte, body []byte) []byte {
	return append(binary.BigEndian.AppendUint64(append(to, flags|longFlag), uint64(len(body))), body...)
}

func (s *socket) send(frames ...[]byte) error {
	var message []byte
	for _, frame := range frames[:len(frames)-1] {
		message = appendFrame(message, moreFlag, frame)
	}
	_, err := s.conn.Write(appendFrame(message, 0, frames[len(frames)-1]))
	return err
}

// receive returns the frames of the next message.
func (s *socket) receive() (frames [][]byte, err error) {
	for room := maxMessageBytes; len(frames) < maxFrames; {
		flags, frame, err := s.readFrame(room)
		if err != nil {
			return nil, err
		}
		if flags&commandFlag != 0 {
			continue
		}
		if frames, room = append(frames, frame), room-len(frame); flags&moreFlag == 0 {
			return frames, nil
		}
	}
	return nil, errOversize
}

func (s *socket) readFrame(room int) (flags byte, frame []byte, err error) {
	if flags, err = s.reader.ReadByte(); err != nil {
		return 0, nil, err
	}
	var size [8]byte
	written := size[7:]
	if flags&longFlag != 0 {
		written = size[:]
	}
	if _, err := io.ReadFull(s.reader, written); err != nil {
		return 0, nil, err
	}
	if binary.BigEndian.Uint64(size[:]) > uint64(room) {
		return 0, nil, errOversize
	}
	frame = make([]byte, binary.BigEndian.Uint64(size[:]))
	_, err = io.ReadFull(s.reader, frame)
	return flags, frame, err
}
