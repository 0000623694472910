package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"baton/internal/access"
	"baton/internal/config"
	"baton/internal/idle"
)

const (
	etcdPort = "2379"
	// relistInterval bounds how long a watch is trusted. One on an etcd that was
	// restarted empty waits for a revision that is far off, and reports nothing.
	relistInterval = 2 * time.Second
)

// etcd belongs to one goroutine. After any failure it connects anew, which also
// logs in again and forgets the back-off of the old connection.
type etcd struct {
	first  *url.URL
	config clientv3.Config
	client *clientv3.Client // nil while not connected
	lease  clientv3.LeaseID
}

func metadataAddresses(m config.Metadata) []*url.URL {
	return []*url.URL{{Scheme: "etcd", Host: net.JoinHostPort(strings.Trim(m.Hostname, "[]"), strconv.Itoa(m.Port))}}
}

func newEtcd(addresses []*url.URL, login config.Login, log *slog.Logger) (*etcd, error) {
	e := &etcd{first: addresses[0], config: clientv3.Config{
		Username: login.User, Password: string(login.Password), DialTimeout: storeTimeout, Logger: zap.NewNop(),
	}}
	for _, address := range addresses {
		e.config.Endpoints = append(e.config.Endpoints, net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), etcdPort)))
	}
	if login.CACert != "" || login.CertCert != "" {
		var err error
		if e.config.TLS, err = access.StoreTLS(config.TLS{CAFile: login.CACert, CertFile: login.CertCert, KeyFile: login.CertKey}, log); err != nil {
			return nil, fmt.Errorf("etcd: %w", err)
		}
	}
	return e, nil
}

func (e *etcd) address() *url.URL { return e.first }

func (e *etcd) close() {
	if e.client != nil {
		_ = e.client.Close() // it has nothing to flush
		e.client = nil
	}
}

// call runs do with a connection and a deadline.
func (e *etcd) call(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	err := e.connect(ctx)
	if err == nil {
		err = do(ctx)
	}
	if err != nil {
		e.close()
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer within %s: check that etcd runs there, and that ca_cert is set if and only if it uses TLS", storeTimeout)
	}
	return err
}

// connect gives up when ctx ends, but the connection outlives it.
func (e *etcd) connect(ctx context.Context) (err error) {
	if e.client != nil {
		return nil
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	cfg := e.config
	cfg.Context = life
	if e.client, err = clientv3.New(cfg); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	return nil
}

// lister lists prefix after each change, and at least once in each interval. If
// findDead is not nil, the keys that it returns are deleted once in each interval.
func (e *etcd) lister(prefix string, interval time.Duration, m *monitor, findDead func(context.Context, records) []string) func(context.Context, func(records)) {
	return func(ctx context.Context, report func(records)) {
		defer e.close()
		for swept := time.Now(); ctx.Err() == nil; {
			all, revision, err := e.list(ctx, prefix)
			if err == nil {
				report(all)
			}
			if err == nil && findDead != nil && time.Since(swept) >= interval {
				err, swept = e.removeAll(ctx, findDead(ctx, all)), time.Now()
			}
			if m.note(ctx, e.first.Host, err); err != nil || !e.awaitChange(ctx, prefix, revision, interval) {
				idle.For(ctx, retryInterval)
			}
		}
	}
}

func (e *etcd) list(ctx context.Context, prefix string) (all records, revision int64, err error) {
	err = e.call(ctx, func(ctx context.Context) error {
		response, err := e.client.Get(ctx, prefix, clientv3.WithPrefix())
		if err != nil {
			return err
		}
		all, revision = records{}, response.Header.Revision
		for _, pair := range response.Kvs {
			all[string(pair.Key)] = string(pair.Value)
		}
		return nil
	})
	return all, revision, err
}

// awaitChange reports false if the watch broke off.
func (e *etcd) awaitChange(ctx context.Context, prefix string, revision int64, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), limit)
	defer cancel()
	response := <-e.client.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithRev(revision+1))
	return len(response.Events) > 0 || ctx.Err() != nil
}

func (e *etcd) keep(ctx context.Context, key, value string, ttlSeconds int64) error {
	return e.call(ctx, func(ctx context.Context) error {
		if err := e.renewLease(ctx, ttlSeconds); err != nil {
			return err
		}
		isThere := clientv3.Compare(clientv3.LeaseValue(key), "=", e.lease)
		_, err := e.client.Txn(ctx).If(isThere).Else(clientv3.OpPut(key, value, clientv3.WithLease(e.lease))).Commit()
		return err
	})
}

func (e *etcd) renewLease(ctx context.Context, ttlSeconds int64) error {
	if e.lease != clientv3.NoLease {
		if _, err := e.client.KeepAliveOnce(ctx, e.lease); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return err
		}
	}
	granted, err := e.client.Grant(ctx, ttlSeconds)
	if err == nil {
		e.lease = granted.ID
	}
	return err
}

func (e *etcd) remove(ctx context.Context, key string) error {
	return e.call(ctx, func(ctx context.Context) error {
		_, err := e.client.Delete(ctx, key)
		return err
	})
}

func (e *etcd) removeAll(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if err := e.remove(ctx, key); err != nil {
			return err
		}
	}
	return nil
}
