package transfer

import (
	"bufio"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"time"
)

// A frame is a header and a JSON message. The header is the kind (1 byte), and
// then, in 4 little-endian bytes each, the message's length, its CRC-32C, and the
// CRC-32C of the header so far: a damaged length must not leave a reader waiting.
const headerBytes = 13

// maxMessageBytes bounds every message but open and trailer, which grow with the request.
const maxMessageBytes = 16 << 10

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

// link sends and receives frames. No call waits longer than timeout.
type link struct {
	conn    net.Conn
	reader  *bufio.Reader
	timeout time.Duration
}

func newLink(conn net.Conn, timeout time.Duration) *link {
	return &link{conn: conn, reader: bufio.NewReader(conn), timeout: timeout}
}

// send writes a frame, and after it the bytes that the message announces, if any.
func (l *link) send(k kind, message any, data []byte) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	buffers := net.Buffers{appendFrame(nil, k, body)}
	if len(data) > 0 {
		buffers = append(buffers, data)
	}
	if err := l.conn.SetWriteDeadline(time.Now().Add(l.timeout)); err != nil {
		return err
	}
	_, err = buffers.WriteTo(l.conn)
	return err
}

type frame struct {
	kind kind
	body []byte
}

// receive returns the next frame of a kind that this release knows.
func (l *link) receive(maxBytes int) (frame, error) {
	if err := l.conn.SetReadDeadline(time.Now().Add(l.timeout)); err != nil {
		return frame{}, err
	}
	for {
		var header [headerBytes]byte
		if err := l.read(header[:]); err != nil {
			return frame{}, err
		}
		if checksum(header[:9]) != binary.LittleEndian.Uint32(header[9:]) {
			return frame{}, errors.New("a frame's header fails its checksum")
		}
		length := binary.LittleEndian.Uint32(header[1:])
		if int64(length) > int64(maxBytes) {
			return frame{}, fmt.Errorf("a message has %d bytes, limit is %d", length, maxBytes)
		}
		f := frame{kind: kind(header[0]), body: make([]byte, length)}
		if err := l.read(f.body); err != nil {
			return frame{}, err
		}
		if checksum(f.body) != binary.LittleEndian.Uint32(header[5:]) {
			return frame{}, errors.New("a message fails its checksum")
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

// expectRenewed is expect, and waits for as long as the other side sends renew.
func (l *link) expectRenewed(k kind, message any, maxBytes int) error {
	for {
		f, err := l.receive(maxBytes)
		if err != nil {
			return err
		}
		if f.kind != kindRenew {
			return f.decode(k, message)
		}
	}
}

// read fills data, within the deadline of the frame that was last begun.
func (l *link) read(data []byte) error {
	_, err := io.ReadFull(l.reader, data)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the other worker closed the connection")
	}
	return err
}

// decode reads the message if it is of kind k. A refusal becomes an error.
func (f frame) decode(k kind, message any) error {
	switch f.kind {
	case k:
		return json.Unmarshal(f.body, message)
	case kindRefusal:
		var refused refusal
		if err := json.Unmarshal(f.body, &refused); err != nil {
			return err
		}
		return fmt.Errorf("refused: %s", refused.Reason)
	}
	return fmt.Errorf("got a message of kind %d, want %d", f.kind, k)
}
