package discovery

import (
	"encoding/json/v2"
	"strings"
	"testing"

	"baton/internal/config"
)

func TestEachReadyPodIsOneMember(t *testing.T) {
	const ports = `"ports": [{"name": "metrics", "port": 9}, {"name": "http", "port": 8000}]`
	owner := newServer(t, noKeys)
	s := &service{role: Generation, monitor: newMonitor(owner.options)}
	if err := json.Unmarshal([]byte(`{
		"a": {"addressType": "IPv6", `+ports+`, "endpoints": [
			{"addresses": ["fd00::1"], "targetRef": {"name": "both"}}, {"addresses": ["fd00::2"]}]},
		"b": {"addressType": "IPv4", `+ports+`, "endpoints": [
			{"addresses": ["10.0.0.1"], "targetRef": {"name": "both"}, "conditions": {"ready": true}},
			{"addresses": ["10.0.0.3"], "conditions": {"ready": false}},
			{"addresses": ["10.0.0.4"], "conditions": {"ready": true, "terminating": true}}]},
		"c": {"addressType": "IPv4", "ports": null, "endpoints": null}}`), &s.slices); err != nil {
		t.Fatal(err)
	}
	const both = "GENERATION@10.0.0.1:8000 GENERATION@[fd00::2]:8000"
	for port, want := range map[string]string{"http": both, "8000": both, "": ""} {
		if s.Port = port; spell(s.members()) != want {
			t.Errorf("port %q: got %s, want %s", port, spell(s.members()), want)
		}
	}
	if !strings.Contains(owner.log(), "set kubernetes.port") {
		t.Errorf("of two ports none was named, and the log is %q", owner.log())
	}
}

func TestKubernetesOutsideAPod(t *testing.T) {
	cfg := config.Disagg{GenerationServers: config.Servers{Kubernetes: &config.Kubernetes{Service: "s", CredentialsDir: t.TempDir()}}}
	t.Setenv("KUBERNETES_SERVICE_PORT", "1")
	for host, want := range map[string]string{"": "run the router in a pod", ipv4: "ca.crt: no such file"} {
		t.Setenv("KUBERNETES_SERVICE_HOST", host)
		if _, err := NewSource(cfg, newServer(t, noKeys).options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
