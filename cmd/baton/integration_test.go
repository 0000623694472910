//go:build integration

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

// publicFiles are real files from TensorRT-LLM's repository, kept beside the checkout.
const publicFiles = "../../../shared/configs/trtllm/*.yaml"

// lacking names, for each file that cannot serve yet, a feature that it needs.
var lacking = map[string]string{
	"disagg_config_cache_aware_balance_sd.yaml":                              "service discovery",
	"disagg_config_ngram.yaml":                                               "speculative decoding",
	"disagg_config_ctxtp2_genpp2.yaml":                                       "pipeline parallelism",
	"disagg_config_ctxtp2pp2_gentp2pp2.yaml":                                 "tensor parallelism",
	"disagg_config_ctxtp2_gentp2_deepseek_v3_lite_attention_dp_overlap.yaml": "attention data parallelism",
	"disagg_config_ctxtp2_gentp2_deepseek_v3_lite_mpi.yaml":                  `"MPI"`,
	"disagg_config_ctxtp2_gentp2_deepseek_v3_lite_nixl.yaml":                 `"NIXL"`,
	"disagg_config_ctxtp2_gentp2_deepseek_v3_lite_ucx.yaml":                  `"UCX"`,
}

func TestPublicFiles(t *testing.T) {
	paths, err := filepath.Glob(publicFiles)
	if err != nil || len(paths) <= len(lacking) {
		t.Fatalf("%s matches %d files: %v", publicFiles, len(paths), err)
	}
	check := start(t, append([]string{"check"}, paths...)...)
	if check.Wait() != 0 {
		t.Errorf("baton check fails:\n%s", check.Stdout())
	}
	// Like the model that they name, it has fewer positions than some files' max_seq_len.
	model := testmodel.Dir(t, "llama")
	for _, path := range paths {
		name := filepath.Base(path)
		t.Run(name, func(t *testing.T) {
			if strings.Contains(check.Stdout(), name+": a valid metadata-server file") {
				wantOneMessage(t, start(t, "disaggregated", "-c", "-", "-m", path), "service discovery is not built yet")
				return
			}
			cmd := isolated(t.TempDir(), "", "up", model, "--port", "0", "-c", withFreeAddresses(t, path))
			if name == "disagg_config_gen_only.yaml" {
				cmd.Env = append(cmd.Env, "TRTLLM_DISAGG_BENCHMARK_GEN_ONLY=1")
			}
			up := testproc.StartCommand(t, cmd)
			if feature, ok := lacking[name]; !ok {
				wantServed(t, up)
				up.Stop()
			} else if up.Wait() != 1 || !strings.Contains(up.Log(), feature+" is not built yet") || len(up.ChildPIDs()) > 0 {
				t.Errorf("up should stop at once because %s is not built yet", feature)
			}
		})
	}
}

// withFreeAddresses copies a file, with each worker's address replaced.
func withFreeAddresses(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	address := regexp.MustCompile(`"localhost:\d+"`)
	written := address.FindAllString(string(data), -1)
	free := freeAddresses(t, len(written))
	return testproc.WriteFile(t, filepath.Base(path), address.ReplaceAllStringFunc(string(data), func(old string) string {
		return strconv.Quote(free[slices.Index(written, old)])
	}))
}
