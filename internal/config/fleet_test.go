package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestFleetMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"disagg_cluster: {cluster_uri: 'redis://a:1'}":                    "is not a store's address",
		"disagg_cluster: {cluster_uri: 'etcd://a:1,http://b:2'}":          "is not a store's address",
		"disagg_cluster: {cluster_uri: 'etcd://me:hunter2@a:1'}":          "is not a store's address",
		"disagg_cluster: {password: hunter2}":                             "needs user beside it",
		"disagg_cluster: {cert_key: a}":                                   "needs cert_cert beside it",
		"disagg_cluster: {}\nmetadata_server_config_file: a":              "names a second store",
		"api_keys: *hunter2":                                              "put the value in quotes",
		"tls: {cert_file: a}":                                             "needs key_file beside it",
		"tls: {server_name: a}":                                           "needs ca_file beside it",
		"api_keys: [hunter2, '']":                                         "has a key that is empty",
		"api_keys: 'hunter2 x'":                                           "no HTTP header can carry",
		"advertise_host: 0.0.0.0":                                         "cannot be dialled",
		"advertise_host: 'a:1'":                                           "cannot be dialled",
		"pipeline_parallel_size: 2\npp_partition: [1, 2, 3]":              "lists 3 stages, but pipeline_parallel_size is 2",
		"pp_partition: [0]":                                               "0 is too small",
		"tensor_parallel_size: 64\npipeline_parallel_size: 64":            "4096 ranks, limit is 1024",
		"context_servers: {kubernetes: {namespace: a}}":                   "service is missing",
		"context_servers: {kubernetes: {service: ../a}}":                  "is not a Kubernetes name",
		"context_servers: {kubernetes: {service: a}, urls: [a:1]}":        "is a second list",
		"context_servers: {kubernetes: {service: a}}\ndisagg_cluster: {}": "is a second list",
	} {
		_, findings := Check(yamlFile(text))
		if got := fmt.Sprint(findings.Err()); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%q: got %s, want %s and no secret", text, got, want)
		}
	}
}

func TestAClusterNeedsNoAddresses(t *testing.T) {
	for _, text := range []string{"disagg_cluster: {}", "metadata_server_config_file: a", "kubernetes: {service: a}"} {
		c, findings := LoadDisagg(yamlFile(text))
		wantFindings(t, append(findings, c.MissingAddresses("f.yaml")...), Invalid)
	}
	w := mustLoadWorker(t, "disagg_cluster: {cluster_name: a}", flagValue("disagg_cluster_uri", "etcd://a:1, [::1]:2"))
	if c := w.Cluster; !slices.Equal(c.URIs(), []string{"etcd://a:1", "etcd://[::1]:2"}) || c.Name != "a" ||
		c.HeartbeatInterval() != 5*time.Second || c.InactiveTimeout() != 10*time.Second || c.MinimalInstances != (MinimalInstances{1, 1}) {
		t.Errorf("got %+v", c)
	}
}

func TestSecretsComeFromVariablesAndNeverFromFlags(t *testing.T) {
	path := filepath.Join(t.TempDir(), "etcd.yaml")
	if err := os.WriteFile(path, []byte("server_type: etcd\nuser: a\nport: 1"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv(passwordVariable, "d")
	w := mustLoadWorker(t, "api_keys: old", flagValue("metadata_server_config_file", path))
	wantFindings(t, append(w.ReadEnvironment([]string{apiKeysVariable + "=a, b", internalKeyVariable + "=c"}), w.ReadMetadata()...), Invalid)
	if !slices.Equal(w.APIKeys, []Secret{"a", "b"}) || w.InternalRequestAuthKey != "c" || w.Metadata.Password != "d" || w.Metadata.Port != 1 {
		t.Errorf("got %+v and %+v", w.Access, w.Metadata)
	}
	for _, argument := range []string{"api_keys=[a]", "context_servers.internal_request_auth_key=a", "disagg_cluster={user: a, password: b}"} {
		_, findings := LoadDisagg(File{}, set(t, argument))
		wantFindings(t, findings, Invalid, "can read a command line")
	}
}

func TestADeploymentSharesItsAccessAndFleet(t *testing.T) {
	const keys = "api_keys: [a]\ntls: {ca_file: b}\ndrain_timeout_sec: 3\ndisagg_cluster: {cluster_name: c}\n"
	want := mustLoadWorker(t, keys)
	for _, text := range []string{keys, keys + "hostname: a"} {
		c, findings := LoadDeployment(yamlFile(text))
		wantFindings(t, findings, Invalid)
		w := c.GenerationServers.Worker
		if got := []any{c.Access, c.Fleet, w.Access, w.Fleet}; !reflect.DeepEqual(got, []any{want.Access, want.Fleet, want.Access, want.Fleet}) {
			t.Errorf("%q: got %+v", text, got)
		}
	}
}
