package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"baton/internal/testproc"
)

// billionShape is that of Llama 3.2 1B.
const billionShape = `{"model_type": "llama", "dtype": "bfloat16", "tie_word_embeddings": true, "vocab_size": 128256, "num_hidden_layers": 16,
	"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 8192}`

// measuredWorker is a worker with made-up weights of that shape.
type measuredWorker struct {
	*testproc.Process
	pid   int
	ready time.Duration
}

func startMeasured(b *testing.B, model string, flags ...string) measuredWorker {
	cmd := isolated(b.TempDir(), "", append([]string{
		"serve", model, "--port", "0", "--set", "load_format=dummy", "--set", "kv_cache_config.enable_block_reuse=false",
	}, flags...)...)
	began := time.Now()
	p := testproc.StartCommand(b, cmd)
	p.URL()
	return measuredWorker{p, cmd.Process.Pid, time.Since(began)}
}

// seconds is how long the worker takes to read and to write so many tokens.
func (w measuredWorker) seconds(b *testing.B, read, written int) float64 {
	body := fmt.Sprintf(`{"model": "m", "prompt": [7%s], "max_tokens": %d, "ignore_eos": true, "detokenize": false}`, strings.Repeat(",7", read-1), written)
	began := time.Now()
	response, err := http.Post(w.URL()+"/v1/completions", "application/json", strings.NewReader(body))
	if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
		b.Fatalf("got %v, %v", response, err)
	}
	return time.Since(began).Seconds()
}

// megabytes reads one total of the worker's memory.
func (w measuredWorker) megabytes(b *testing.B, field string) float64 {
	totals, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", w.pid))
	match := regexp.MustCompile(`(?m)^` + field + `: +(\d+) kB`).FindSubmatch(totals)
	if match == nil {
		b.Fatalf("no %s among the totals (%v)", field, err)
	}
	kibibytes, _ := strconv.ParseFloat(string(match[1]), 64)
	return kibibytes * 1024 / 1e6
}

// BenchmarkSharedWeights measures two workers that map one cache, and compares their speed with that of a private copy.
func BenchmarkSharedWeights(b *testing.B) {
	const prompt, reply, rounds = 128, 12, 3
	for _, quantization := range []string{"none", "q4_0"} {
		b.Run(quantization, func(b *testing.B) {
			model, cache := filepath.Dir(testproc.WriteFile(b, "config.json", billionShape)), b.TempDir()
			flags := []string{"--quantization", quantization, "--set", "weight_cache_config.dir=" + cache}
			first, second := startMeasured(b, model, flags...), startMeasured(b, model, flags...)
			info, err := os.Stat(second.WaitLog(`mapped the weights file=(\S+)`)[1])
			if err != nil {
				b.Fatal(err)
			}
			first.seconds(b, prompt, 1)
			second.seconds(b, prompt, 1)
			weights, kv := float64(info.Size())/1e6, 2*prompt*16*8*64*2*2/1e6
			together := first.megabytes(b, "Pss") + second.megabytes(b, "Pss")
			b.ReportMetric(weights, "weights-MB")
			b.ReportMetric(together, "two-workers-MB")
			b.ReportMetric((together-kv)/weights, "copies")
			b.ReportMetric(second.megabytes(b, "FilePmdMapped"), "in-huge-pages-MB")
			b.ReportMetric(first.ready.Seconds(), "first-start-s")
			b.ReportMetric(second.ready.Seconds(), "second-start-s")
			first.Stop()

			private := startMeasured(b, model, append(flags, "--weight_cache=false")...)
			b.ReportMetric(private.ready.Seconds(), "private-start-s")
			speeds := map[string][]float64{}
			for range rounds {
				for name, w := range map[string]measuredWorker{"mapped": second, "private": private} {
					speeds[name+"-prefill"] = append(speeds[name+"-prefill"], prompt/w.seconds(b, prompt, 1))
					speeds[name+"-decode"] = append(speeds[name+"-decode"], reply/w.seconds(b, 1, reply))
				}
			}
			for name, all := range speeds {
				b.ReportMetric(slices.Max(all), name+"-tokens/s")
			}
		})
	}
}
