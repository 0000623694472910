package transfer

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"os"
	"time"
)

// A frame is a header and a message, which is JSON unless it is a batch or empty. The header
// is the kind (1 byte), and then, in 4 little-endian bytes each, the message's length, its
// CRC-32C, and the CRC-32C of the header so far: a damaged length must not leave a reader waiting.
const headerBytes = 13

// maxMessageBytes bounds every message but open and trailer, which grow with the request.
const maxMessageBytes = 128 << 10

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

func appendFrame(dst []byte, k kind, body []byte) []byte {
	start := len(dst)
	dst = append(dst, byte(k))
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(body)))
	dst = binary.LittleEndian.AppendUint32(dst, checksum(body))
	dst = binary.LittleEndian.AppendUint32(dst, checksum(dst[start:]))
	return append(dst, body...)
}

// link sends and receives frames, one goroutine in each direction. No call waits longer than timeout.
type link struct {
	conn    net.Conn
	reader  *bufio.Reader
	timeout time.Duration
	heard   bool // a frame has come since the link was last taken up
	out     []byte
}

func newLink(conn net.Conn, timeout time.Duration) *link {
	return &link{conn: conn, reader: bufio.NewReader(conn), timeout: timeout}
}

// hangUp may be called at any time. It skips the farewell of TLS, which can block.
func (l *link) hangUp() {
	conn := l.conn
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	_ = conn.Close() // nothing that matters is unsent
}

func (l *link) send(k kind, message any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return l.write(k, body, nil)
}

// signal sends a frame whose kind says all.
func (l *link) signal(k kind) error { return l.write(k, nil, nil) }

// write sends a frame, and after it the KV that it announces, if any.
func (l *link) write(k kind, body, kv []byte) error {
	l.out = appendFrame(l.out[:0], k, body)
	if err := l.conn.SetWriteDeadline(time.Now().Add(l.timeout)); err != nil {
		return err
	}
	buffers := net.Buffers{l.out}
	if len(kv) > 0 {
		buffers = append(buffers, kv)
	}
	_, err := buffers.WriteTo(l.conn)
	return explain(err)
}

type frame struct {
	kind kind
	body []byte
}

// receive returns the next frame, and waits for as long as the other side sends renew.
func (l *link) receive(maxBytes int) (frame, error) {
	for {
		f, err := l.next(maxBytes, time.Now().Add(l.timeout))
		if err != nil || f.kind != kindRenew {
			return f, err
		}
	}
}

// next returns the next frame of a kind that this release knows.
func (l *link) next(maxBytes int, deadline time.Time) (frame, error) {
	if err := l.conn.SetReadDeadline(deadline); err != nil {
		return frame{}, err
	}
	for {
		var header [headerBytes]byte
		if err := l.read(header[:]); err != nil {
			return frame{}, err
		}
		l.heard = true
		if checksum(header[:9]) != binary.LittleEndian.Uint32(header[9:]) {
			return frame{}, Errorf(Corrupt, "a frame's header fails its checksum: the bytes were damaged, or only one worker has TLS")
		}
		length := binary.LittleEndian.Uint32(header[1:])
		if int64(length) > int64(maxBytes) {
			return frame{}, Errorf(Corrupt, "a message has %d bytes, limit is %d", length, maxBytes)
		}
		f := frame{kind: kind(header[0]), body: make([]byte, length)}
		if err := l.read(f.body); err != nil {
			return frame{}, err
		}
		if checksum(f.body) != binary.LittleEndian.Uint32(header[5:]) {
			return frame{}, Errorf(Corrupt, "a message fails its checksum")
		}
		if f.kind <= lastKind {
			return f, nil
		}
	}
}

// expect receives a message of one kind.
func (l *link) expect(k kind, message any, maxBytes int) error {
	f, err := l.receive(maxBytes)
	if err != nil {
		return err
	}
	return f.decode(k, message)
}

// read fills data, within the deadline of the frame that was last begun.
func (l *link) read(data []byte) error {
	_, err := io.ReadFull(l.reader, data)
	return explain(err)
}

var errSilent = Errorf(TimedOut, "the other worker was silent for kv_transfer_timeout_ms")

func explain(err error) error {
	switch {
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return Errorf(Cut, "the other worker closed the connection")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errSilent
	}
	return err
}

// decode reads the message, unless that is nil, if the frame is of kind k. A refusal becomes an error.
func (f frame) decode(k kind, message any) error {
	var refused Error
	switch {
	case f.kind == kindRefusal:
		message = &refused
	case f.kind != k:
		return Errorf(Corrupt, "got a message of kind %d, want %d", f.kind, k)
	case message == nil:
		return nil
	}
	if err := json.Unmarshal(f.body, message); err != nil {
		return Errorf(Corrupt, "a message of kind %d cannot be read: %v", f.kind, err)
	}
	if f.kind == kindRefusal {
		return Errorf(refused.Reason, "refused: %s", refused.Message)
	}
	return nil
}
