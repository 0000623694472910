package config

import (
	"os"
	"testing"
)

func TestRouterVariables(t *testing.T) {
	c := mustLoad(t, LoadDisagg, "context_servers: {router: {type: kv_cache_aware, tokens_per_block: 8}}")
	findings := c.ReadEnvironment([]string{
		"PATH=/bin", genOnlyVariable + "=1", noRetryVariable + "=1", blockSizeVariable + "=16", "TRTLLM_DISAGG_SERVER_DISABLE_GC=1",
	})
	wantFindings(t, findings, NoEffect, "$TRTLLM_DISAGG_SERVER_DISABLE_GC: has no effect")
	if !c.BenchmarkGenOnly || !c.NoRetry || c.ContextServers.Router.TokensPerBlock != 16 || c.GenerationServers.Router.TokensPerBlock != 0 {
		t.Errorf("got %+v", c)
	}
	wantFindings(t, c.ReadEnvironment([]string{noRetryVariable + "=never", blockSizeVariable + "=0"}), Invalid, "write true or false", "out of range")
	wantFindings(t, new(DefaultDisagg()).ReadEnvironment([]string{blockSizeVariable + "=16"}), NoEffect, "neither section")
}

func TestWorkerVariables(t *testing.T) {
	w := DefaultWorker()
	wantFindings(t, w.ReadEnvironment([]string{"NCCL_DEBUG=INFO", "TRTLLM_USE_UCX_KVCACHE=0", "UCX_TLS=", genOnlyVariable + "=1"}), NoEffect, "$NCCL_DEBUG")
	if !w.BenchmarkGenOnly {
		t.Error("the benchmark mode is off")
	}
	both := []string{"TRTLLM_USE_MPI_KVCACHE=1", "TRTLLM_USE_UCX_KVCACHE=1"}
	wantFindings(t, w.ReadEnvironment(both), NoEffect, "$TRTLLM_USE_MPI_KVCACHE: has no effect where cache_transceiver_config.backend is UCX")
	w.Transceiver.Backend = BackendTCP
	wantFindings(t, w.ReadEnvironment(both), NoEffect, "is TCP, not DEFAULT", "is TCP, not DEFAULT")
	wantFindings(t, new(DefaultWorker()).ReadEnvironment([]string{"TRTLLM_USE_MOONCAKE_KVCACHE=1"}), NotBuilt, "choose NIXL, UCX or MPI")
	if got := mustLoadWorker(t, "env_overrides: {TRTLLM_USE_NIXL_KVCACHE: 1}").Transceiver.Backend; got != BackendNIXL {
		t.Errorf("env_overrides chose %s", got)
	}
}

func TestEnvOverridesBeatTheEnvironment(t *testing.T) {
	t.Setenv("HF_HOME", "before")
	w, findings := LoadWorker(yamlFile("env_overrides:\n " + genOnlyVariable + ": 1\n HF_HOME: after\n TRTLLM_ENABLE_PDL: 1\n"))
	wantFindings(t, findings, NoEffect, "f.yaml:4: env_overrides.TRTLLM_ENABLE_PDL: has no effect")
	wantFindings(t, w.ReadEnvironment([]string{genOnlyVariable + "=0"}), Invalid)
	restore, err := w.ExportOverrides()
	if err != nil {
		t.Fatal(err)
	}
	during := os.Getenv("HF_HOME")
	restore()
	if !w.BenchmarkGenOnly || during != "after" || os.Getenv("HF_HOME") != "before" {
		t.Errorf("the benchmark mode is %t, and HF_HOME was %q and is %q", w.BenchmarkGenOnly, during, os.Getenv("HF_HOME"))
	}
}
