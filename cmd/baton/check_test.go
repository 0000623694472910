package main

import (
	"strings"
	"testing"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func wantLines(t *testing.T, text string, want ...string) {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(text), "\n")
	if len(lines) != len(want) {
		t.Fatalf("got %d lines, want %d:\n%s", len(lines), len(want), text)
	}
	for i, line := range lines {
		if !strings.Contains(line, want[i]) {
			t.Errorf("line %d is %q, want %q", i+1, line, want[i])
		}
	}
}

// A typo, at the top level or nested, stops start-up and names its path and the
// nearest key. A real key that has no effect here is accepted and reported.
func TestL2_ATypoStopsStartUpAndARealKeyIsReported(t *testing.T) {
	t.Parallel()
	args := []string{"serve", testmodel.Dir(t, "llama"), "--port", "0", "--threads", "1", "--config"}
	typos := start(t, append(args, testproc.WriteFile(t, "f.yaml", "max_bach_size: 1\nkv_cache_config:\n  enable_block_reus: true\n"))...)
	if code := typos.Wait(); code != 1 {
		t.Errorf("exit code %d, want 1", code)
	}
	wantLines(t, typos.Log(), "the configuration has 2 problems",
		"f.yaml:1: max_bach_size: unknown key: did you mean max_batch_size?",
		"f.yaml:3: kv_cache_config.enable_block_reus: unknown key: did you mean enable_block_reuse?")

	inert := start(t, append(args, testproc.WriteFile(t, "f.yaml", "cuda_graph_config: {enable_padding: true}\n"))...)
	inert.WaitLog(`WARN  \S+f.yaml:1: cuda_graph_config: has no effect`)
	inert.URL()
	inert.Stop()
}

func TestCheckPassesWhatIsNotBuiltAndFailsOnlyMistakes(t *testing.T) {
	t.Parallel()
	worker := testproc.WriteFile(t, "w.yaml", "backend: pytorch\nfree_gpu_memory_fraction: 0.5\ncontext_parallel_size: 2\n")
	metadata := testproc.WriteFile(t, "m.yaml", "server_type: etcd\n")
	good := start(t, "check", worker, metadata)
	if code := good.Wait(); code != 0 || good.Log() != "" {
		t.Errorf("exit code %d and message %q, want success", code, good.Log())
	}
	wantLines(t, good.Stdout(),
		"w.yaml:1: backend: has no effect", "w.yaml:2: free_gpu_memory_fraction: means something else here",
		"w.yaml:3: context_parallel_size: context parallelism is not built yet", "w.yaml: a valid worker file, but 1 key would stop start-up",
		"m.yaml: a valid metadata-server file")

	bad := start(t, "check", "absent.yaml", testproc.WriteFile(t, "d.yaml", "context_servers:\n  url: a:1\n"), testproc.WriteFile(t, "empty.yaml", ""))
	wantOneMessage(t, bad, `the check failed for "absent.yaml", "\S+d.yaml"`)
	wantLines(t, bad.Stdout(), "cannot read absent.yaml", "d.yaml:2: context_servers.url: unknown key: did you mean urls?",
		"d.yaml: 1 mistake, read as a router file", "empty.yaml: is empty, so every key has its default")
}
