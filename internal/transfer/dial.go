package transfer

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// dialTimeout is short of the transfer timeout, because where a firewall drops
	// the connection it is quicker to compute the prompt again than to wait.
	dialTimeout = 5 * time.Second
	// idleTimeout is how long a receiver keeps an unused connection. A sender waits twice as long.
	idleTimeout    = time.Minute
	maxIdlePerPeer = 16
)

// connect returns a connection on which begin has succeeded. A kept one whose peer
// has gone meanwhile, as after a restart, is replaced. begin must end when ctx does.
func (e *Endpoint) connect(ctx context.Context, idle *idlePool, address string, begin func(*lane) error) (*lane, error) {
	if l := idle.take(address); l != nil {
		err := begin(l)
		if err == nil {
			return l, nil
		}
		if l.close(); l.heard || ctx.Err() != nil || ReasonOf(err) != Cut {
			return nil, err
		}
	}
	l, err := e.dial(ctx, address)
	if err != nil {
		return nil, err
	}
	if err := begin(l); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (e *Endpoint) dial(ctx context.Context, address string) (*lane, error) {
	plain := &net.Dialer{Timeout: min(dialTimeout, e.settings.Timeout)}
	dial := plain.DialContext
	if e.settings.ClientTLS != nil {
		dial = (&tls.Dialer{NetDialer: plain, Config: e.settings.ClientTLS(address)}).DialContext
	}
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, Errorf(Unreachable, "reach the context worker's transfer port (see advertise_host and --transfer_port): %v", err)
	}
	return &lane{link: newLink(conn, e.settings.Timeout)}, nil
}

// idlePool keeps connections between hand-overs.
type idlePool struct {
	mu     sync.Mutex
	byPeer map[string][]*idleLane // the oldest first
	closed bool
	timers sync.WaitGroup
}

type idleLane struct {
	*lane
	expiry *time.Timer
}

func (p *idlePool) put(address string, l *lane) {
	if !p.keep(address, l) {
		l.close()
	}
}

func (p *idlePool) keep(address string, l *lane) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.byPeer[address]) == maxIdlePerPeer {
		return false
	}
	if p.byPeer == nil {
		p.byPeer = map[string][]*idleLane{}
	}
	kept := &idleLane{lane: l}
	p.timers.Add(1)
	kept.expiry = time.AfterFunc(idleTimeout, func() {
		defer p.timers.Done()
		p.mu.Lock()
		p.remove(address, kept)
		p.mu.Unlock()
		l.close()
	})
	p.byPeer[address] = append(p.byPeer[address], kept)
	return true
}

// take returns the connection that was used last, or nil.
func (p *idlePool) take(address string) *lane {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, kept := range slices.Backward(p.byPeer[address]) {
		if kept.expiry.Stop() {
			p.timers.Done()
			p.remove(address, kept)
			kept.heard = false
			return kept.lane
		}
	}
	return nil
}

func (p *idlePool) remove(address string, kept *idleLane) {
	p.byPeer[address] = slices.DeleteFunc(p.byPeer[address], func(other *idleLane) bool { return other == kept })
	if len(p.byPeer[address]) == 0 {
		delete(p.byPeer, address)
	}
}

func (p *idlePool) close() {
	p.mu.Lock()
	p.closed = true
	for _, all := range p.byPeer {
		for _, kept := range all {
			if kept.expiry.Stop() {
				kept.expiry.Reset(0)
			}
		}
	}
	p.mu.Unlock()
	p.timers.Wait()
}
