package ranks

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
)

// Both ends of a connection prove that they know the worker's secret, which never
// travels on it. The caller says hello: its rank, the purpose and a nonce. The other
// answers with a nonce and its proof, and the caller ends with its own.
const (
	nonceBytes = 16
	helloBytes = 4 + 1 + nonceBytes
)

var errStranger = errors.New("the other end is not a rank of this worker")

func proof(secret, role string, callee int, hello, nonce []byte) []byte {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(slices.Concat(binary.LittleEndian.AppendUint32([]byte(role), uint32(callee)), hello, nonce))
	return mac.Sum(nil)
}

func newNonce() []byte {
	nonce := make([]byte, nonceBytes)
	_, _ = rand.Read(nonce) // never fails
	return nonce
}

// converse sends a message, if there is one, and reads a reply of that size, or gives up when ctx ends.
func converse(ctx context.Context, conn net.Conn, message []byte, size int) (reply []byte, err error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	reply = make([]byte, size)
	if len(message) > 0 {
		_, err = conn.Write(message)
	}
	if err == nil {
		_, err = io.ReadFull(conn, reply)
	}
	if !stop() {
		return nil, context.Cause(ctx)
	}
	return reply, err
}

func introduce(ctx context.Context, conn net.Conn, secret string, rank int, w wire) error {
	hello := slices.Concat(binary.LittleEndian.AppendUint32(nil, uint32(rank)), []byte{byte(w.purpose)}, newNonce())
	reply, err := converse(ctx, conn, hello, nonceBytes+sha256.Size)
	if err != nil {
		return err
	}
	nonce := reply[:nonceBytes]
	if !hmac.Equal(reply[nonceBytes:], proof(secret, "callee", w.peer, hello, nonce)) {
		return errStranger
	}
	_, err = conn.Write(proof(secret, "caller", w.peer, hello, nonce))
	return err
}

func admit(ctx context.Context, conn net.Conn, secret string, rank int) (wire, error) {
	hello, err := converse(ctx, conn, nil, helloBytes)
	if err != nil {
		return wire{}, err
	}
	nonce := newNonce()
	reply, err := converse(ctx, conn, slices.Concat(nonce, proof(secret, "callee", rank, hello, nonce)), sha256.Size)
	if err != nil {
		return wire{}, err
	}
	if !hmac.Equal(reply, proof(secret, "caller", rank, hello, nonce)) {
		return wire{}, errStranger
	}
	return wire{int(binary.LittleEndian.Uint32(hello)), purpose(hello[4])}, nil
}
