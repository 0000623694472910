package main

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/testmodel"
	"baton/internal/testproc"
)

// choicesOf returns an answer's text and log-probabilities.
func choicesOf(t *testing.T, url string) string {
	t.Helper()
	status, answer := call(t, http.MethodPost, url+"/v1/completions", strings.Replace(completion, "{", `{"logprobs": 3, `, 1))
	if status != http.StatusOK {
		t.Fatalf("%s answers %d: %s", url, status, answer)
	}
	return gjson.Get(answer, "choices.0.[text,logprobs]").Raw
}

func wantCarried(t *testing.T, generationURL, carrier string) {
	t.Helper()
	_, metrics := call(t, http.MethodGet, generationURL+"/prometheus/metrics", "")
	for _, want := range []string{`baton_kv_received_bytes_total\{transport="` + carrier + `"\} [1-9]`, `baton_kv_recomputed_total 0$`} {
		if !regexp.MustCompile("(?m)^" + want).MatchString(metrics) {
			t.Errorf("no metric of the generation worker matches %s", want)
		}
	}
}

func TestAGGUFFileServesFromSharedWeightsWithOneAnswer(t *testing.T) {
	t.Parallel()
	file, cache := testmodel.GGUF(t, "llama-mixed"), t.TempDir()
	cached := []string{"--port", "0", "--threads", "1", "--kv_cache_dtype", "int8", "--set", "weight_cache_config.dir=" + cache}
	alone := start(t, append([]string{"serve", file, "--weight_cache=false"}, cached...)...)
	up := start(t, append([]string{"up", file, "--context", "2"}, cached...)...)
	want := choicesOf(t, alone.URL())
	if got := choicesOf(t, up.URL()); got != want {
		t.Errorf("mapped weights answer %s, want %s", got, want)
	}
	wantCarried(t, up.ChildURL("generation-0"), `\w+`)
	if answer := followCurlLine(t, up); answer.Get("model").Str != "llama-mixed" || answer.Get("object").Str != "chat.completion" {
		t.Errorf("the answer is %s", answer)
	}
	up.WaitLog(`routing has a tokenizer`)
	if log := up.Log() + alone.Log(); strings.Count(log, "packed the weights") != 1 || strings.Count(log, "mapped the weights") != 3 {
		t.Error("want one worker to pack, and three to map")
	}

	wantCacheCommand(t, `llama-mixed .* in use\n`, "--dir", cache)
	wantCacheCommand(t, `Removed 0.0 MB .* Workers are using`, "--dir", cache, "--clear")
	up.Stop()
	wantCacheCommand(t, `Removed 0.1 MB from \S+\n`, "--dir", cache, "--clear")
	if left := filesUnder(t, cache); len(left) > 0 {
		t.Errorf("clearing left %v", left)
	}

	ranks := start(t, append([]string{"serve", file, "--tp_size", "2"}, cached...)...)
	if got := choicesOf(t, ranks.URL()); got != want || len(filesUnder(t, cache)) != 2 {
		t.Errorf("two ranks answer %s from %v, want %s from two files", got, filesUnder(t, cache), want)
	}
	ranks.Stop()
}

func wantCacheCommand(t *testing.T, want string, args ...string) {
	t.Helper()
	if p := start(t, append([]string{"cache"}, args...)...); p.Wait() != 0 || !regexp.MustCompile(want).MatchString(p.Stdout()) {
		t.Errorf("baton cache %v prints %q, want %q", args, p.Stdout(), want)
	}
}

func TestAnUnwritableCacheIsBypassed(t *testing.T) {
	t.Parallel()
	worker := start(t, "serve", testmodel.Dir(t, "llama"), "--port", "0", "--threads", "1", "--quantization", "Q4_0",
		"--set", "weight_cache_config.dir="+filepath.Join(testproc.WriteFile(t, "file", ""), "weights"))
	choicesOf(t, worker.URL())
	worker.WaitLog(`WARN +going on without the weight cache.*not a directory`)
}

func TestACutGGUFFileIsRefusedWithTheTensorsName(t *testing.T) {
	t.Parallel()
	file := testmodel.GGUF(t, "llama")
	if err := os.Truncate(file, 20_000); err != nil {
		t.Fatal(err)
	}
	wantOneMessage(t, start(t, "serve", file, "--port", "0"), `cut short at 20000 bytes, before the end of tensor "token_embd.weight"`)
}

func TestWorkersThatDifferInQuantizationOrKVTypeHaveOtherFingerprints(t *testing.T) {
	t.Parallel()
	seen := map[string]string{}
	for _, flag := range []string{"--quantization=none", "--quantization=q8_0", "--kv_cache_dtype=int8"} {
		worker := start(t, "serve", testmodel.Dir(t, "llama"), "--port", "0", "--threads", "1", flag)
		response, err := http.Get(worker.URL() + api.HealthPath)
		if err != nil || response.Body.Close() != nil {
			t.Fatal(err)
		}
		status, _ := api.ParseStatus(response.Header)
		if other, ok := seen[status.Fingerprint]; ok {
			t.Errorf("%s and %s both give %q", flag, other, status.Fingerprint)
		}
		seen[status.Fingerprint] = flag
	}
}
