package ranks

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"baton/internal/host"
	"baton/internal/model"
	"baton/internal/version"
)

const (
	// joinTimeout runs from when every rank has come to the meeting.
	joinTimeout = time.Minute
	// dialTimeout is for each address of a host, some of which may lead nowhere.
	dialTimeout = 3 * time.Second
)

// keepAlive notices within 15 seconds that a host has vanished.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 5}

// card is what a rank tells the others of itself.
type card struct {
	Version, Layout  string
	Host             string
	PID              int
	Machine, Network string // see host.Identity
	Cores            string // that it may use
	Secret           string // rank 0's is the worker's
}

// doors is where a rank listens while the ranks join.
type doors struct {
	Unix string
	TCP  []string
}

// purpose is what a connection between two ranks carries.
type purpose byte

const (
	forControl purpose = iota
	forPlans
	forActivations
)

// wire names one of a rank's connections.
type wire struct {
	peer    int
	purpose purpose
}

// wiresOf lists a rank's connections. Of each pair, the higher rank dials.
func wiresOf(layout model.Layout, rank int) (wires []wire) {
	stage, index := layout.Locate(rank)
	for peer := range layout.Ranks() {
		if peer != rank && min(peer, rank) == 0 {
			wires = append(wires, wire{peer, forControl}, wire{peer, forPlans})
		}
		peerStage, peerIndex := layout.Locate(peer)
		if peer != rank && peerStage == stage || peerIndex == index && (peerStage == stage-1 || peerStage == stage+1) {
			wires = append(wires, wire{peer, forActivations})
		}
	}
	return wires
}

// Join connects the ranks that come to a meeting. Every one of them calls it, and
// ctx bounds only the call. No socket listens afterwards.
func Join(ctx context.Context, meeting Meeting, layout model.Layout) (*World, error) {
	machine, network := host.Identity()
	return join(ctx, meeting, layout, card{Machine: machine, Network: network})
}

func join(ctx context.Context, meeting Meeting, layout model.Layout, own card) (*World, error) {
	if meeting.Size() != layout.Ranks() {
		return nil, fmt.Errorf("the launcher started %d processes for this worker, but tensor_parallel_size %d times pipeline_parallel_size %d is %d: start one for each rank",
			meeting.Size(), layout.Tensor, layout.Pipeline, layout.Ranks())
	}
	own.Host, _ = os.Hostname() // only for messages
	own.Version, own.Layout, own.PID = version.String(), fmt.Sprintf("%+v", layout), os.Getpid()
	own.Cores, own.Secret = fmt.Sprint(host.Cores()), rand.Text()
	cards, err := Share(ctx, meeting, own)
	if err != nil {
		return nil, err
	}
	for rank, c := range cards {
		if c.Version != own.Version || c.Layout != own.Layout {
			return nil, fmt.Errorf("rank %d runs Baton %s with layout %s, but rank %d runs %s with %s: start every rank with the same program and options",
				rank, c.Version, c.Layout, meeting.Rank(), own.Version, own.Layout)
		}
	}
	j := &joining{rank: meeting.Rank(), cards: cards, wires: wiresOf(layout, meeting.Rank()), conns: map[wire]net.Conn{}}
	if err := j.connect(ctx, meeting); err != nil {
		for _, conn := range j.conns {
			_ = conn.Close() // never used
		}
		return nil, err
	}
	return newWorld(j.rank, layout, cards, j.conns)
}

// joining is one rank's part in making the connections.
type joining struct {
	rank      int
	cards     []card
	wires     []wire
	listeners []net.Listener

	mu    sync.Mutex
	conns map[wire]net.Conn
}

func (j *joining) near(peer int) bool { return j.cards[peer].Network == j.cards[j.rank].Network }

func (j *joining) connect(ctx context.Context, meeting Meeting) error {
	defer j.stopListening()
	own, err := j.listen(ctx)
	if err != nil {
		return fmt.Errorf("listen for the other ranks: %w", err)
	}
	all, err := Share(ctx, meeting, own)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, joinTimeout,
		fmt.Errorf("the ranks could not all connect to rank %d within %s: let their hosts reach each other on any TCP port", j.rank, joinTimeout))
	defer cancel()
	group, running := errgroup.WithContext(ctx)
	defer context.AfterFunc(running, j.stopListening)()
	for _, listener := range j.listeners {
		group.Go(func() error { return j.accept(running, listener, group, cancel) })
	}
	for _, w := range j.wires {
		if w.peer < j.rank {
			group.Go(func() error { return j.dial(running, w, all[w.peer], cancel) })
		}
	}
	if err = group.Wait(); len(j.conns) == len(j.wires) {
		return nil
	} else if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// listen opens a TCP port only if some rank is on another host.
func (j *joining) listen(ctx context.Context) (own doors, err error) {
	config := net.ListenConfig{KeepAliveConfig: keepAlive}
	own.Unix = socketPath("baton-" + rand.Text())
	local, err := config.Listen(ctx, "unix", own.Unix)
	if err != nil {
		return own, err
	}
	j.listeners = append(j.listeners, local)
	if !slices.ContainsFunc(j.wires, func(w wire) bool { return w.peer > j.rank && !j.near(w.peer) }) {
		return own, nil
	}
	remote, err := config.Listen(ctx, "tcp", ":0")
	if err != nil {
		return own, err
	}
	j.listeners = append(j.listeners, remote)
	ips, err := ownIPs()
	for _, ip := range ips {
		own.TCP = append(own.TCP, netip.AddrPortFrom(ip, remote.Addr().(*net.TCPAddr).AddrPort().Port()).String())
	}
	return own, err
}

// ownIPs is a variable so that tests stay on the loopback interface.
var ownIPs = func() (ips []netip.Addr, err error) {
	addresses, err := net.InterfaceAddrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			ips = append(ips, prefix.Addr())
		}
	}
	if err == nil && len(ips) == 0 {
		err = errors.New("this host has no address that another could reach: bring a network interface up")
	}
	return ips, err
}

func (j *joining) stopListening() {
	for _, listener := range j.listeners {
		_ = listener.Close() // perhaps for the second time
	}
}

// accept greets each caller on its own, so that a silent stranger delays nobody.
func (j *joining) accept(ctx context.Context, listener net.Listener, group *errgroup.Group, complete func()) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return fmt.Errorf("accept the other ranks: %w", err)
		}
		group.Go(func() error {
			if w, err := admit(ctx, conn, j.cards[0].Secret, j.rank); err != nil || !j.keep(w, conn, complete) {
				_ = conn.Close() // a stranger's
			}
			return nil
		})
	}
}

func (j *joining) dial(ctx context.Context, w wire, at doors, complete func()) (failures error) {
	network, addresses := "tcp", at.TCP
	if j.near(w.peer) {
		network, addresses = "unix", []string{at.Unix}
	}
	dialer := net.Dialer{Timeout: dialTimeout, KeepAliveConfig: keepAlive}
	for _, address := range addresses {
		conn, err := dialer.DialContext(ctx, network, address)
		if err == nil {
			if err = introduce(ctx, conn, j.cards[0].Secret, j.rank, w); err == nil && j.keep(w, conn, complete) {
				return nil
			}
			_ = conn.Close() // that address is another program's here
		}
		failures = errors.Join(failures, err)
	}
	return fmt.Errorf("rank %d cannot reach rank %d on %s: let their hosts reach each other on any TCP port: %w", j.rank, w.peer, j.cards[w.peer].Host, failures)
}

// keep takes a connection that is still wanted, and calls complete after the last.
func (j *joining) keep(w wire, conn net.Conn, complete func()) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !slices.Contains(j.wires, w) || j.conns[w] != nil {
		return false
	}
	if j.conns[w] = conn; len(j.conns) == len(j.wires) {
		complete()
	}
	return true
}
