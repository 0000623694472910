//go:build integration

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"baton/internal/device/cpu"
	"baton/internal/testproc"
)

const (
	realModel = "HuggingFaceTB/SmolLM2-135M-Instruct"
	question  = "What is the capital of France?"
	checkout  = "../.."
)

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
	return string(output)
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// expectParis asks a running "up" through its router, and checks that the work was split and tuned.
func expectParis(t *testing.T, up *testproc.Process) {
	t.Helper()
	got := server{t: t, url: up.URL()}.mustAsk(chat(question).with(request{"temperature": 0}))
	if !strings.Contains(got.Text, "Paris") || got.Finish != "stop" {
		t.Errorf("got %+v", got.outcome)
	}
	expectHandedOver(server{t: t, url: up.ChildURL("generation-0")})
	if best := cpu.KernelSets()[0]; !strings.Contains(up.Log(), "kernels="+best+" ") {
		t.Errorf("the start-up line does not name the %s kernels", best)
	}
}

func TestIntegrationMakeRunServes(t *testing.T) {
	run(t, checkout, "make", "build") // a first build may outlast the wait for a start
	command := exec.Command("make", "run", "PORT=0")
	command.Dir = checkout
	up := testproc.StartCommand(t, command)
	defer up.Wait()
	defer up.Signal(syscall.SIGTERM) // make passes this one on
	expectParis(t, up)
}

func TestIntegrationAnInstalledBinaryWorksOutsideTheCheckout(t *testing.T) {
	source, err := filepath.Abs(checkout)
	if err != nil {
		t.Fatal(err)
	}
	clone, bin := filepath.Join(t.TempDir(), "baton"), t.TempDir()
	run(t, "", "git", "clone", "--quiet", "file://"+source, clone)
	run(t, clone, "env", "GOBIN="+bin, "go", "install", "./cmd/baton")
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
	command := exec.Command("./baton", "up", realModel, "--port", "0")
	command.Dir = bin
	up := testproc.StartCommand(t, command)
	expectParis(t, up)
	up.Stop()
}

func TestIntegrationTheRealModelGivesOneAnswer(t *testing.T) {
	licence := strings.Join(strings.Fields(readFile(t, filepath.Join(checkout, "LICENSE"))), " ")
	for _, kernels := range cpu.KernelSets() {
		t.Run(kernels, func(t *testing.T) {
			lengths, output := []int{10, 40, 150, 700, 3000}, 40 // characters, tokens
			if kernels == "portable" {
				lengths, output = []int{10, 80}, 12
			}
			worker := func(yaml, threads string) server {
				return startWorker(t, realModel, yaml, "--kernels", kernels, "--threads", threads)
			}
			alone := worker("kv_cache_config: {enable_block_reuse: false}", "2")
			context := worker("max_num_tokens: 37\nkv_cache_config: {tokens_per_block: 8}", "1")
			generation := worker("kv_cache_config: {tokens_per_block: 16}", "3")
			router := startRouter(t, []string{context.address()}, []string{generation.address()})

			requests, want := make([]request, len(lengths)), make([]outcome, len(lengths))
			for i, length := range lengths {
				requests[i] = request{"prompt": licence[:length], "max_tokens": output, "ignore_eos": true, "logprobs": 5, "seed": i, "temperature": i % 2}
				want[i] = alone.mustAsk(requests[i]).outcome
			}
			for form := range 2 { // the second finds the prompts cached
				var clients sync.WaitGroup
				for i, r := range slices.Backward(requests) {
					clients.Go(func() { router.expect(r.forms()[form], want[i]) })
				}
				clients.Wait()
			}
			expectHandedOver(generation)
			if context.metric("trtllm_prompt_cached_tokens_total") == 0 {
				t.Error("nothing was cached")
			}
		})
	}
}
