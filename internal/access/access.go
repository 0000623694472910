// Package access decides who may call a server, and how a server proves itself
// to its peers: API keys, the internal key and TLS. It leaves routes and the
// shape of errors to package api.
package access

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"log/slog"
	"net/http"
	"strings"

	"baton/internal/config"
)

// A Class says who may call a route. The internal key opens every class.
type Class string

// The classes. A class whose key is not set falls back to the one above it.
const (
	// Open is for probes, which anyone may call.
	Open Class = "open"
	// Client needs one of api_keys.
	Client Class = "client"
	// Peer is Internal, for a route that TensorRT-LLM's router calls too. That
	// router presents no key, so allow_keyless_router makes this class Client.
	Peer Class = "peer"
	// Internal needs internal_request_auth_key.
	Internal Class = "internal"
)

var (
	errClientKey   = errors.New("the API key is missing or wrong: send one of the server's api_keys as the header Authorization: Bearer KEY")
	errInternalKey = errors.New("the key is missing or wrong: this route needs the server's internal_request_auth_key, " +
		"so give the caller the same one, or send it as the header Authorization: Bearer KEY")
	errPeerKey = errors.New(errInternalKey.Error() + " (behind TensorRT-LLM's router, set allow_keyless_router on this worker)")
)

// A Guard holds one server's keys and certificates. The zero value has none, and lets everyone in.
type Guard struct {
	clientKeys, internalKeys keyring
	keylessRouter            bool
	// credential is what this server presents to its peers.
	credential config.Secret

	certificate *reloader[certificate] // nil unless this server serves TLS
	roots       *reloader[roots]       // nil unless its peers do
	serverName  string
}

// New reads the certificates that cfg names.
func New(cfg config.Access, log *slog.Logger) (*Guard, error) {
	g := &Guard{keylessRouter: cfg.AllowKeylessRouter}
	for _, key := range cfg.APIKeys {
		g.clientKeys.add(key)
	}
	if key := cfg.InternalRequestAuthKey; key != "" {
		g.credential = derivedToken(key)
		g.internalKeys.add(key)
		g.internalKeys.add(g.credential)
	} else if len(cfg.APIKeys) > 0 {
		g.credential = cfg.APIKeys[0]
	}
	if err := g.loadTLS(cfg.TLS, log); err != nil {
		return nil, err
	}
	return g, nil
}

// derivedToken travels instead of the key, so that whoever reads a request on
// the wire still cannot sign a hand-over.
func derivedToken(key config.Secret) config.Secret {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte("baton peer"))
	return config.Secret(hex.EncodeToString(mac.Sum(nil)))
}

// Guards reports whether routes of a class need a key.
func (g *Guard) Guards(class Class) bool {
	return class != Open && len(g.clientKeys) > 0 || g.needsInternalKey(class)
}

func (g *Guard) needsInternalKey(class Class) bool {
	return len(g.internalKeys) > 0 && (class == Internal || class == Peer && !g.keylessRouter)
}

// Check says why r may not call a route of a class. The error quotes no key.
func (g *Guard) Check(class Class, r *http.Request) error {
	if !g.Guards(class) {
		return nil
	}
	presented := sha256.Sum256([]byte(presentedKey(r)))
	isInternal, isClient := g.internalKeys.has(presented), g.clientKeys.has(presented)
	switch {
	case isInternal || isClient && !g.needsInternalKey(class):
		return nil
	case !g.needsInternalKey(class):
		return errClientKey
	case class == Peer:
		return errPeerKey
	}
	return errInternalKey
}

// presentedKey also takes a Basic password, which is all that a browser, or a
// program that is only given a URL, can send; and the header of Anthropic's clients.
func presentedKey(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	if scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(key)
	}
	return r.Header.Get("X-Api-Key")
}

// A keyring holds digests, so that the time of a comparison does not depend on a key's length.
type keyring [][sha256.Size]byte

func (k *keyring) add(key config.Secret) { *k = append(*k, sha256.Sum256([]byte(key))) }

func (k keyring) has(digest [sha256.Size]byte) bool {
	found := 0
	for _, known := range k {
		found |= subtle.ConstantTimeCompare(known[:], digest[:])
	}
	return found == 1
}
