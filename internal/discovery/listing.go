package discovery

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"math"
	"net"
	"time"
)

// leaveTimeout keeps a store that is down from delaying a worker's exit.
const leaveTimeout = time.Second

// A listing is the worker's records in one store.
type listing struct {
	*Registration
	store registry
	watch *monitor

	madeMS     int64 // the sinceMS that records are for
	records    records
	superseded []string // keys to remove
}

func (l *listing) run(ctx context.Context) {
	defer l.store.close()
	defer l.leave(ctx)
	if store := l.store.address().Hostname(); isLoopback(l.host) && !isLoopback(store) {
		l.watch.log.Warn("this worker registers a loopback address, which a router on another machine cannot reach: set --host", "store", store)
	}
	for announced := int64(0); ; {
		role, sinceMS, changed := l.current()
		wait := l.heartbeat
		err := l.renew(ctx, role, sinceMS)
		if l.watch.note(ctx, l.store.address().Host, err); err != nil {
			wait = min(wait, retryInterval)
		} else if announced != sinceMS {
			announced = sinceMS
			l.watch.log.Info("registered", "store", l.store.address().Host)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(wait):
		}
	}
}

// renew writes before it removes, so that the worker is never unlisted.
func (l *listing) renew(ctx context.Context, role string, sinceMS int64) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if l.madeMS != sinceMS {
		if err := l.describe(ctx, role, sinceMS); err != nil {
			return err
		}
	}
	ttlSeconds := cmp.Or(int64(math.Ceil(l.lease.Seconds())), maxTTLSeconds)
	for key, value := range l.records {
		if err := l.store.keep(ctx, key, value, ttlSeconds); err != nil {
			return err
		}
	}
	return l.removeSuperseded(ctx)
}

func (l *listing) describe(ctx context.Context, role string, sinceMS int64) error {
	host, err := l.ownHost(ctx)
	if err != nil {
		return err
	}
	l.supersede()
	for _, e := range newEntries(host, l.port, role, sinceMS) {
		key, record := l.write(e)
		value, err := json.Marshal(record)
		if err != nil {
			return err
		}
		l.records[key] = string(value)
	}
	l.madeMS = sinceMS
	return nil
}

func (l *listing) supersede() {
	for key := range l.records {
		l.superseded = append(l.superseded, key)
	}
	l.records = records{}
}

func (l *listing) removeSuperseded(ctx context.Context) error {
	for ; len(l.superseded) > 0; l.superseded = l.superseded[1:] {
		if err := l.store.remove(ctx, l.superseded[0]); err != nil {
			return err
		}
	}
	return nil
}

func (l *listing) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	l.supersede()
	if l.removeSuperseded(ctx) != nil {
		l.watch.log.Info("the store did not answer, so the record is left to lapse", "store", l.store.address().Host)
	}
}

// ownHost falls back on this machine's address on the way to the store. It sends nothing.
func (l *listing) ownHost(ctx context.Context) (string, error) {
	if l.host != "" {
		return l.host, nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "udp", net.JoinHostPort(l.store.address().Hostname(), etcdPort))
	if err != nil {
		return "", fmt.Errorf("find this worker's own address: %w: set advertise_host", err)
	}
	defer func() { _ = conn.Close() }() // never used
	return conn.LocalAddr().(*net.UDPAddr).IP.String(), nil
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }
