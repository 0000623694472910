//go:build integration

package discovery

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/config"
	"baton/internal/testcert"
	"baton/internal/testetcd"
	"baton/internal/testproc"
)

// etcdctl is etcd's own client, which shows what other programs see.
func etcdctl(t *testing.T, store *testetcd.Server, args ...string) string {
	t.Helper()
	out, err := testproc.ClusterTool(t, "etcdctl", append([]string{"--endpoints", store.Address()}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("etcdctl %s: %v: %s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func TestAWorkersLifeInEtcd(t *testing.T) {
	t.Parallel()
	store := testetcd.Start(t)
	etcdctl(t, store, "put", clusterPrefix("test")+"junk", "{")
	fleet := lasting("etcd://127.0.0.1:" + testproc.QuietPort(t) + "," + store.Address()) // the first is down
	first, second := startRouter(t, ipv4, fleet, noKeys), startRouter(t, ipv4, fleet, noKeys)
	wantLifeCycle(startWorker(t, ipv6, asContext, fleet, noKeys), first, second)
	left, skipped := etcdctl(t, store, "get", "--prefix", "--keys-only", "/"), first.counter("baton_discovery_skipped_records_total")
	if left != clusterPrefix("test")+"junk" || skipped != 1 {
		t.Errorf("etcd is left with %q, and %g records were skipped", left, skipped)
	}
}

// J4: etcd is down for three leases, then comes back empty, and then a lease is revoked.
func TestJ4_EtcdsTroublesChangeNothingForHealthyWorkers(t *testing.T) {
	t.Parallel()
	store := testetcd.Start(t)
	fleet := config.Fleet{Cluster: &config.Cluster{URI: store.URI(), HeartbeatIntervalSec: 0.3, InactiveTimeoutSec: 1}}
	r, w := startRouter(t, ipv4, fleet, noKeys), startWorker(t, ipv4, asContext, fleet, noKeys)
	r.await(w.as(asContext))
	awaitRecord := func() {
		t.Helper()
		testproc.Until(t, "the record is back", func() bool { return etcdctl(t, store, "get", "--prefix", "/") != "" })
	}
	for i, meanwhile := range []func(){func() {}, store.Wipe} {
		store.Stop()
		r.awaitLog("cannot be used", i+1) // which takes storeTimeout: three leases
		meanwhile()
		store.Start()
		r.awaitLog("is back", i+1)
		awaitRecord()
	}
	lease := gjson.Get(etcdctl(t, store, "get", "--prefix", "/", "--write-out", "json"), "kvs.0.lease").Int()
	etcdctl(t, store, "lease", "revoke", strconv.FormatInt(lease, 16))
	awaitRecord()
	if lists := r.history(); len(lists) != 2 || r.counter("baton_discovery_errors_total") < 2 {
		t.Errorf("the members changed, or no error was counted: %q", lists)
	}
	r.await(w.as(asContext), startWorker(t, ipv4, asGeneration, fleet, noKeys).as(asGeneration))
}

func TestEtcdWithTLSAndALogin(t *testing.T) {
	t.Parallel()
	const password = "the-password"
	files := testcert.New(t)
	store := testetcd.StartTLS(t, files)
	for _, command := range []string{"user add root:" + password, "role add root", "user grant-role root root", "auth enable"} {
		etcdctl(t, store, append([]string{"--cacert", files.CA, "--cert", files.Cert, "--key", files.Key}, strings.Fields(command)...)...)
	}
	with := func(password config.Secret) config.Fleet {
		fleet := lasting(store.URI())
		fleet.Cluster.Login = config.Login{User: "root", Password: password, CACert: files.CA, CertCert: files.Cert, CertKey: files.Key}
		return fleet
	}
	wantLifeCycle(startWorker(t, ipv4, asContext, with(password), noKeys), startRouter(t, ipv4, with(password), noKeys))

	mistaken, plain := startRouter(t, ipv4, with(password+"2"), noKeys), startRouter(t, ipv4, lasting(store.URI()), noKeys)
	mistaken.awaitLog("invalid user ID or password", 1)
	plain.awaitLog("ca_cert", 1)
	if strings.Contains(mistaken.log(), password) {
		t.Error("the log has the password")
	}
}

func TestTheMetadataServer(t *testing.T) {
	t.Parallel()
	store := testetcd.Start(t)
	_, digits, _ := net.SplitHostPort(store.Address())
	port, _ := strconv.Atoi(digits)
	fleet := config.Fleet{Metadata: &config.Metadata{Hostname: ipv4, Port: port, HealthCheckTimeout: 30, RefreshInterval: 0.5}}
	r := startRouter(t, ipv4, fleet, noKeys)
	wantLifeCycle(startWorker(t, ipv4, asContext, fleet, noKeys), r)

	// TensorRT-LLM's worker takes no lease, so the router removes the key of one that died.
	foreign := startWorker(t, ipv4, "", config.Fleet{}, noKeys)
	etcdctl(t, store, "put", "trtllm/node-7-1", fmt.Sprintf(`{"model": "m", "version": "1.2", "server_role": "GENERATION", "url": %q}`, foreign.http.URL))
	r.await(foreign.as(asGeneration))
	foreign.http.Close()
	r.await()
	if left := etcdctl(t, store, "get", "--prefix", metadataPrefix); left != "" {
		t.Errorf("etcd is left with %s", left)
	}
}
