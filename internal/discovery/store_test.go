package discovery

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/testproc"
)

// I3: registration and its addresses work on IPv6 as on IPv4.
func TestI3_AWorkerRegistersWithEveryRouter(t *testing.T) {
	keys := config.Access{InternalRequestAuthKey: "inner"}
	for _, host := range []string{ipv4, ipv6} {
		first, second := startRouter(t, host, lasting(""), keys), startRouter(t, host, lasting(""), keys)
		wantLifeCycle(startWorker(t, host, asContext, lasting(first.url+","+second.url), keys), first, second)
	}
}

func TestAWorkerOnAWildcardRegistersAnAddressThatCanBeDialled(t *testing.T) {
	for advertised, want := range map[string]string{"": "[::1]:8001", "worker-3.test": "worker-3.test:8001"} {
		r := startRouter(t, ipv6, lasting(""), noKeys)
		cfg := config.Worker{ServerRole: asContext, Fleet: lasting(r.url), AdvertiseHost: advertised}
		registration, err := NewRegistration(cfg, &net.TCPAddr{IP: net.IPv6unspecified, Port: 8001}, newServer(t, noKeys).options)
		if err != nil {
			t.Fatal(err)
		}
		got, err := (&listing{Registration: registration, store: registration.registries[0]}).ownHost(t.Context())
		if address := net.JoinHostPort(got, "8001"); err != nil || address != want {
			t.Errorf("got %s, %v; want %s", address, err, want)
		}
	}
}

func TestAWorkerWithTheWrongKeyIsRefusedAndSaysSoOnce(t *testing.T) {
	r := startRouter(t, ipv4, lasting(""), config.Access{InternalRequestAuthKey: "inner"})
	w := startWorker(t, ipv4, asContext, lasting(r.url), config.Access{InternalRequestAuthKey: "other"})
	testproc.Until(t, "it has tried three times", func() bool { return w.counter("baton_discovery_errors_total") >= 3 })
	if log := w.log(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "internal_request_auth_key") || len(r.history()) > 1 {
		t.Errorf("the worker logs %q, and the router saw %q", log, r.history())
	}
}

// J4: a healthy worker whose record is lost stays a member.
func TestJ4_ALostRecordRemovesOnlyAWorkerThatIsNotHealthy(t *testing.T) {
	r := startRouter(t, ipv4, lasting(""), noKeys)
	w := startWorker(t, ipv4, asContext, lasting(r.url), noKeys)
	r.await(w.as(asContext))
	w.stop()
	testproc.Until(t, "it has been probed twice", func() bool { return w.probes.Load() >= 2 })
	if lists := r.history(); len(lists) != 2 {
		t.Errorf("the members changed: %q", lists)
	}
	w.http.Close()
	r.await()
}

func post(t *testing.T, r *simulatedRouter, key, value string) {
	t.Helper()
	response, err := http.Post(r.url+setPath, "application/json", strings.NewReader(fmt.Sprintf(`{"key":%q,"value":%q,"ttl":3600}`, key, value)))
	if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
		t.Fatal(response, err)
	}
	http.DefaultClient.CloseIdleConnections()
}

func TestBadRecordsAreSkippedLoggedOnceAndCounted(t *testing.T) {
	r := startRouter(t, ipv4, lasting(""), noKeys)
	post(t, r, clusterPrefix("test")+"a", "a secret")
	post(t, r, clusterPrefix("other")+"b", `{"worker_id":"b","host":"127.0.0.1","port":1,"role":0}`)
	wantLifeCycle(startWorker(t, ipv4, asContext, lasting(r.url), noKeys), r)
	log, skipped := r.log(), r.counter("baton_discovery_skipped_records_total")
	if skipped != 2 || strings.Count(log, "skipped") != 2 || !strings.Contains(log, "cluster_name") || strings.Contains(log, "secret") {
		t.Errorf("counted %g, and logged %s", skipped, log)
	}
}

func TestARestartedWorkersRecordBeatsTheOneThatItLeft(t *testing.T) {
	r := startRouter(t, ipv4, lasting(""), noKeys)
	w := startWorker(t, ipv4, asGeneration, lasting(r.url), noKeys)
	r.await(w.as(asGeneration))
	id := fmt.Sprintf("CONTEXT-%s-1780000000000-42-007", w.http.Listener.Addr())
	post(t, r, clusterPrefix("test")+id, fmt.Sprintf(`{"worker_id":%q,"host":"127.0.0.1","port":%d,"role":0}`, id, w.port))
	post(t, r, "last", "")
	r.awaitLog("key=last", 1)
	r.await(w.as(asGeneration))
}

type patientRecorder struct{ *httptest.ResponseRecorder }

func (patientRecorder) SetWriteDeadline(time.Time) error { return nil }

func storeCaller() func(method, target, body string) string {
	mux := api.NewGuardedMux(new(access.Guard), prometheus.NewRegistry())
	newStore().mount(mux)
	return func(method, target, body string) string {
		recorder := httptest.NewRecorder()
		mux.ServeHTTP(patientRecorder{recorder}, httptest.NewRequest(method, target, strings.NewReader(body)))
		answer, _ := io.ReadAll(recorder.Body)
		return fmt.Sprint(recorder.Code, " ", strings.TrimSpace(string(answer)))
	}
}

func TestTheStoreAnswersAsTensorRTLLMs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const item = `{"key":"/a//b","value":"v","expire_time":-1,"ttl":10,"overwrite_if_exists":false}`
		call := storeCaller()
		for i, step := range []struct {
			afterSeconds               int
			method, target, body, want string
		}{
			{0, "GET", "/get_prefix?key_prefix=/a&keys_only=0", "", `400 {"result":{}}`},
			{0, "POST", "/set", item, `200 {"result":true}`},
			{0, "POST", "/set", item, `400 {"result":false}`},
			{9, "GET", "/expire?key=/a//b&ttl=10", "", `200 {"result":true}`},
			{9, "GET", "/get?key=/a//b", "", `200 {"result":"v"}`},
			{0, "GET", "/get_prefix?key_prefix=/a&keys_only=1", "", `200 {"result":{"/a//b":""}}`},
			{2, "GET", "/expire?key=/a//b&ttl=10", "", `400 {"result":false}`},
			{0, "GET", "/get?key=/a//b", "", `400 {"result":null}`},
			{0, "POST", "/set", `{"key":"k","value":"v","ttl":-1}`, `200 {"result":true}`},
			{0, "POST", "/set", `{"key":"k","value":"w","ttl":null,"overwrite_if_exists":true}`, `200 {"result":true}`},
			{9999, "GET", "/get_prefix?key_prefix=&keys_only=0", "", `200 {"result":{"k":"w"}}`},
			{0, "DELETE", "/delete?key=k", "", `200 {"result":true}`},
			{0, "DELETE", "/delete?key=k", "", `400 {"result":false}`},
		} {
			time.Sleep(time.Duration(step.afterSeconds) * time.Second)
			if got := call(step.method, step.target, step.body); got != step.want {
				t.Errorf("step %d, %s: got %s, want %s", i, step.target, got, step.want)
			}
		}
	})
}

func TestTheStoreIsBounded(t *testing.T) {
	call := storeCaller()
	for i := range maxStoreKeys {
		call("POST", "/set", fmt.Sprintf(`{"key":"%d"}`, i))
	}
	for body, want := range map[string]string{
		`{"key":"one more"}`:                                              "507 ",
		`{"key":"0","overwrite_if_exists":true}`:                          "200 ",
		`{"key":"` + strings.Repeat("k", maxKeyBytes+1) + `"}`:            "must have 1 to 1024 bytes",
		`{"key":"0","value":"` + strings.Repeat("v", maxItemBytes) + `"}`: "at most 8192 bytes",
		`[]`: "must be a JSON object",
	} {
		if got := call("POST", "/set", body); !strings.Contains(got, want) {
			t.Errorf("%.30s: got %s, want %s", body, got, want)
		}
	}
}

func TestAWorkerRefusesAClusterThatItCannotJoin(t *testing.T) {
	withLogin := lasting("http://localhost:1")
	withLogin.Cluster.User = "root"
	for want, fleet := range map[string]config.Fleet{"cluster_uri is missing": lasting(""), "are for etcd": withLogin} {
		_, err := NewRegistration(config.Worker{Fleet: fleet}, &net.TCPAddr{Port: 1}, newServer(t, noKeys).options)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
