//go:build integration

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"baton/internal/testetcd"
	"baton/internal/testmodel"
	"baton/internal/testproc"
)

// publicFiles are real files from TensorRT-LLM's repository, kept beside the checkout.
const publicFiles = "../../../shared/configs/trtllm/*.yaml"

// carriers names, for each file with a parallel layout or a drafter, what must carry its KV.
var carriers = map[string]string{
	"disagg_config_ngram.yaml":                                               "shm",
	"disagg_config_ctxtp2_genpp2.yaml":                                       "shm",
	"disagg_config_ctxtp2pp2_gentp2pp2.yaml":                                 "shm",
	"disagg_config_ctxtp2_gentp2_deepseek_v3_lite_attention_dp_overlap.yaml": "shm",
	"disagg_config_ctxtp2_gentp2_deepseek_v3_lite_mpi.yaml":                  "mpi",
	"disagg_config_ctxtp2_gentp2_deepseek_v3_lite_nixl.yaml":                 "nixl",
	"disagg_config_ctxtp2_gentp2_deepseek_v3_lite_ucx.yaml":                  "ucx",
}

func TestPublicFiles(t *testing.T) {
	paths, err := filepath.Glob(publicFiles)
	if err != nil || len(paths) <= len(carriers) {
		t.Fatalf("%s matches %d files: %v", publicFiles, len(paths), err)
	}
	check := start(t, append([]string{"check"}, paths...)...)
	if check.Wait() != 0 {
		t.Errorf("baton check fails:\n%s", check.Stdout())
	}
	// Like the models that they name, these have fewer positions than some files' max_seq_len.
	llama, deepSeek := testmodel.Dir(t, "llama"), testmodel.Servable(t, "deepseek_v3_fp8")
	references := map[string]string{}
	for _, model := range []string{llama, deepSeek} {
		references[model] = choicesOf(t, start(t, "serve", model, "--port", "0").URL())
	}
	for _, path := range paths {
		name, model := filepath.Base(path), llama
		if strings.Contains(name, "deepseek") {
			model = deepSeek
		}
		t.Run(name, func(t *testing.T) {
			args := []string{"up", model, "--port", "0", "-c", withFreeAddresses(t, path)}
			if strings.Contains(check.Stdout(), name+": a valid metadata-server file") {
				_, port, _ := strings.Cut(testetcd.Start(t).Address(), ":")
				args = []string{"up", model, "--port", "0", "--metadata_server_config_file", edited(t, path, strings.NewReplacer("2379", port).Replace)}
			}
			if name == "disagg_config_cache_aware_balance_sd.yaml" {
				args = slices.Delete(args, 2, 4) // the router's port is also its store's
			}
			cmd := isolated(t.TempDir(), "", args...)
			if name == "disagg_config_gen_only.yaml" {
				cmd.Env = append(cmd.Env, "TRTLLM_DISAGG_BENCHMARK_GEN_ONLY=1")
			}
			up := testproc.StartCommand(t, cmd)
			wantServed(t, up)
			if carrier, ok := carriers[name]; ok {
				if got := choicesOf(t, up.URL()); got != references[model] {
					t.Errorf("got %s, and one worker says %s", got, references[model])
				}
				wantCarried(t, up.ChildURL("generation-0"), carrier)
			}
			up.Stop()
		})
	}
}

// withFreeAddresses copies a file, with each worker's address and the router's port replaced.
func withFreeAddresses(t *testing.T, path string) string {
	t.Helper()
	return edited(t, path, func(text string) string {
		port := regexp.MustCompile(`\b80\d\d\b`)
		written := port.FindAllString(text, -1)
		free := freeAddresses(t, len(written))
		return port.ReplaceAllStringFunc(text, func(old string) string {
			address := free[slices.Index(written, old)]
			return address[strings.LastIndex(address, ":")+1:]
		})
	})
}

func edited(t *testing.T, path string, edit func(string) string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return testproc.WriteFile(t, filepath.Base(path), edit(string(data)))
}
