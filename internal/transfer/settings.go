package transfer

import (
	"crypto/tls"
	"slices"
	"time"
)

// Settings are how a worker moves KV. Every rank of it has the same.
type Settings struct {
	Backend Backend
	// Timeout is the lease of a hold, and how long a peer may be silent.
	Timeout time.Duration
	// MaxTokensInBuffer bounds the staging memory that all hand-overs together use, in each direction. Zero is no bound.
	MaxTokensInBuffer int
	// AuthKey, if set, must be the receiver's too. It never travels.
	AuthKey string
	// ServerTLS and ClientTLS, if set, protect every TCP connection. The latter is called for each dial.
	ServerTLS *tls.Config
	ClientTLS func(address string) *tls.Config
}

// Close frees the transport, once the endpoints that use it are closed.
func (b Backend) Close() error {
	if b.Transport == nil {
		return nil
	}
	return b.Transport.Close()
}

// transports names what may carry KV, the better first.
func (b Backend) transports() []string {
	switch {
	case b.Transport == nil:
		return []string{TCP}
	case b.OrTCP:
		return []string{b.Transport.Name(), TCP}
	}
	return []string{b.Transport.Name()}
}

// surest is the transport that reaches every peer that the backend can.
func (b Backend) surest() string {
	all := b.transports()
	return all[len(all)-1]
}

// choose is the best transport that a receiver has too.
func (b Backend) choose(theirs []string) (string, error) {
	for _, name := range b.transports() {
		if slices.Contains(theirs, name) {
			return name, nil
		}
	}
	return "", Errorf(Mismatch, "the workers have no transport in common (context %v, generation %v): give both the same cache_transceiver_config.backend",
		b.transports(), theirs)
}
