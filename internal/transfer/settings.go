package transfer

import (
	"crypto/tls"
	"time"
)

// Settings are how a worker moves KV. Every rank of it has the same.
type Settings struct {
	Backend Backend
	// Timeout is the lease of a hold, and how long a peer may be silent.
	Timeout time.Duration
	// MaxTokensInBuffer bounds the KV that a hand-over has staged between two ranks. Zero is no bound.
	MaxTokensInBuffer int
	// AuthKey, if set, must be the receiver's too. It never travels.
	AuthKey string
	// ServerTLS and ClientTLS, if set, protect every TCP connection.
	ServerTLS, ClientTLS *tls.Config
}
