package worker

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json/v2"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"baton/internal/api"
	"baton/internal/engine"
	"baton/internal/transfer"
)

// secret is drawn by each process. With it, a request id gives a ticket.
type secret [16]byte

func (s secret) ticket(requestID int64) transfer.Ticket {
	mac := hmac.New(sha256.New, s[:])
	mac.Write(binary.LittleEndian.AppendUint64(nil, uint64(requestID)))
	return transfer.Ticket(mac.Sum(nil))
}

// endpoint is ctx_info_endpoint: how to ask a worker for a hold that it has yet to make.
type endpoint struct {
	host         string
	httpPort     uint16 // outlives the process, unlike the rest
	transferPort uint16
	secret       secret
}

const endpointPrefix = "baton1://"

// endpoint uses advertise_host, or else the address that the caller reached, which a
// peer can dial even if this worker listens on a wildcard.
func (s *service) endpoint(ctx context.Context) endpoint {
	reached := ctx.Value(http.LocalAddrContextKey).(*net.TCPAddr).AddrPort()
	return endpoint{cmp.Or(s.cfg.AdvertiseHost, reached.Addr().Unmap().String()), reached.Port(), s.transferPort, s.secret}
}

func (e endpoint) address(port uint16) string {
	return net.JoinHostPort(e.host, strconv.Itoa(int(port)))
}

func (e endpoint) transferAddress() string { return e.address(e.transferPort) }

func (e endpoint) String() string {
	text := fmt.Sprintf("%s%s/%d/%x/", endpointPrefix, e.address(e.httpPort), e.transferPort, e.secret)
	return text + checksum([]byte(text))
}

// splitAddress returns an empty host unless address is a host and a port.
func splitAddress(address string) (host string, port uint16) {
	host, digits, _ := net.SplitHostPort(address)
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return "", 0
	}
	return host, uint16(number)
}

// checksum catches a handle that was damaged or edited. Only a signature stops a forged one.
func checksum(data []byte) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE(data)) }

func parseEndpoint(text string) (e endpoint, _ error) {
	if parts := strings.Split(strings.TrimPrefix(text, endpointPrefix), "/"); len(parts) == 4 {
		// A part that does not parse is written back otherwise, and so caught below.
		port, _ := strconv.ParseUint(parts[1], 10, 16)
		key, _ := hex.DecodeString(parts[2])
		e.host, e.httpPort = splitAddress(parts[0])
		e.transferPort = uint16(port)
		copy(e.secret[:], key)
	}
	if e.host == "" || e.String() != text {
		return e, api.Invalid(api.EndpointField, "was altered, or is not from the %s of a Baton worker: both workers of a request must be Baton's", api.ServerInfoPath)
	}
	return e, nil
}

// claimFrom asks for the hold of a generation-first request. Baton's router names
// the ticket itself, so then a stale endpoint shows as a port that nobody answers.
func (j *job) claimFrom(ctx context.Context, peer endpoint) (*engine.Claim, error) {
	claim := func(peer endpoint) (*engine.Claim, error) {
		ticket, err := j.sharedTicket(&j.request.Disaggregated, peer.secret)
		if err != nil {
			return nil, err
		}
		return j.service.engine.Claim(ctx, transfer.Handle{Address: peer.transferAddress(), Ticket: ticket}), nil
	}
	if !j.routed {
		return claim(peer.refreshed(ctx, j.service.peers))
	}
	claimed, err := claim(peer)
	if err != nil || !claimed.Unreachable() {
		return claimed, err
	}
	if current := peer.refreshed(ctx, j.service.peers); current != peer {
		return claim(current)
	}
	return claimed, nil
}

const (
	refreshTimeout = 2 * time.Second
	maxInfoBytes   = 1 << 16
)

// refreshed asks the worker itself, since a router may remember an endpoint from
// before a restart. That overlaps with the prefill. Without an answer, e stands.
func (e endpoint) refreshed(ctx context.Context, peers http.RoundTripper) endpoint {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	target := &url.URL{Scheme: "http", Host: e.address(e.httpPort), Path: api.ServerInfoPath}
	response, err := peers.RoundTrip((&http.Request{Method: http.MethodGet, URL: target, Header: http.Header{}}).WithContext(ctx))
	if err != nil {
		return e
	}
	defer func() { _ = response.Body.Close() }() // it was only read
	var info api.ServerInfo
	if json.UnmarshalRead(io.LimitReader(response.Body, maxInfoBytes), &info) != nil || len(info.Params.Endpoints) == 0 {
		return e
	}
	if current, err := parseEndpoint(info.Params.Endpoints[0]); err == nil {
		e.transferPort, e.secret = current.transferPort, current.secret
	}
	return e
}
