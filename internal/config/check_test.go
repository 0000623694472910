package config

import (
	"slices"
	"testing"
)

func only(verdict Verdict, findings Findings) Findings {
	return slices.DeleteFunc(slices.Clone(findings), func(f Finding) bool { return f.Verdict != verdict })
}

func TestCheckTellsTheKindsApart(t *testing.T) {
	for text, want := range map[string]Kind{
		"":                                    WorkerFile,
		"port: 1\nmodel: m":                   WorkerFile,
		"disagg_cluster: {cluster_uri: a}":    WorkerFile,
		"max_bach_size: 1\ncolour: blue":      WorkerFile,
		"model: m\ngeneration_servers:":       DisaggFile,
		"model: m\ncontext_server: {}":        DisaggFile,
		"hostname: a\nport: 1":                DisaggFile,
		"max_retries: 1":                      DisaggFile,
		"server_type: etcd\ncontext_servers:": DisaggFile,
		"hostname: a\nserver_type: etcd":      MetadataFile,
		"hostname: a\nserver_typ: etcd":       MetadataFile,
	} {
		if got, _ := Check(yamlFile(text)); got != want {
			t.Errorf("%q is read as %s, want %s", text, got, want)
		}
	}
}

func TestCheckListsAllFourVerdicts(t *testing.T) {
	_, findings := Check(yamlFile(`free_gpu_memory_fraction: 0.5
backend: pytorch
context_servers:
  context_parallel_size: 2
  cache_transceiver_config: {backend: default, kv_transfer_timeout_ms: null}
generation_servers:
  cache_transceiver_config: {backend: tcp, kv_transfer_timeout_ms: 5}
  kv_cache_config: {host_cache_size: 1e9}
disagg_cluster:
  inactive_interval_sec: 2
`))
	wantFindings(t, only(Differs, findings), Differs,
		"f.yaml:1: free_gpu_memory_fraction: means something else here: a share of the host's free memory",
		"f.yaml:5: context_servers.cache_transceiver_config.backend: means something else here: DEFAULT is shared memory or TCP",
		"f.yaml:5: context_servers.cache_transceiver_config.kv_transfer_timeout_ms: means something else")
	wantFindings(t, only(NoEffect, findings), NoEffect, "f.yaml:2: backend", "host_cache_size: has no effect: on a CPU the pool is host memory already")
	wantFindings(t, only(NotBuilt, findings), NotBuilt, "f.yaml:4: context_servers.context_parallel_size")
	wantFindings(t, only(Invalid, findings), Invalid, "f.yaml:10: disagg_cluster.inactive_interval_sec: unknown key: did you mean inactive_timeout_sec?")
}

func TestCheckOfAMetadataFile(t *testing.T) {
	for text, want := range map[string]string{
		"server_type: consul":                 `unknown value "consul": use etcd`,
		"refresh_interval: 1":                 "server_type is missing",
		"server_type: etcd\nprot: 1":          "f.yaml:2: prot: unknown key: did you mean port?",
		"server_type: ETCD\nport: http":       `"http" is not a whole number`,
		"server_type: etcd\nmax_seq_len: 100": "the key is in the wrong place",
	} {
		_, findings := Check(yamlFile(text))
		wantFindings(t, only(Invalid, findings), Invalid, want)
	}
}
