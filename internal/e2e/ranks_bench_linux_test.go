//go:build integration

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"baton/internal/host"
	"baton/internal/model/packed"
	"baton/internal/testmodel"
	"baton/internal/testproc"
)

// oneBillion has the layers of Llama 3.2 1B, and a smaller vocabulary.
const oneBillion = `{"model_type": "llama", "dtype": "bfloat16", "vocab_size": 49152, "hidden_size": 2048, "intermediate_size": 8192,
	"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": true}`

// BenchmarkRanks gives each rank one core. It reports the speed of one stream and of
// two, and the highest peak of memory among the ranks, all of it counted.
func BenchmarkRanks(b *testing.B) {
	cores := host.Cores()
	if len(cores) < 2 {
		b.Fatal("two ranks need two cores")
	}
	model := testmodel.Copy(b, "llama")
	if err := os.WriteFile(filepath.Join(model, "config.json"), []byte(oneBillion), 0o600); err != nil {
		b.Fatal(err)
	}
	for _, c := range []struct{ tensor, pipeline int }{{1, 1}, {2, 1}, {1, 2}} {
		b.Run(fmt.Sprintf("tp%d-pp%d", c.tensor, c.pipeline), func(b *testing.B) {
			ranks, list := c.tensor*c.pipeline, fmt.Sprint(cores[0][0])
			if ranks == 2 {
				list += fmt.Sprint(",", cores[1][0])
			}
			b.Setenv(packed.DirVariable, b.TempDir()) // each layout packs 1.7 GB that nothing else would use
			options := testproc.WriteFile(b, "worker.yaml", parallel(c.tensor, c.pipeline)+"load_format: dummy")
			worker := testproc.Command("serve", model, "--port", "0", "--cores", list, "--config", options)
			url := testproc.StartCommand(b, worker).URL()
			for b.Loop() {
				b.ReportMetric(decodeSpeed(b, url, 1), "tokens/s")
				b.ReportMetric(decodeSpeed(b, url, 2), "tokens/s-of-2")
			}
			b.ReportMetric(peakMegabytes(b, worker.Process.Pid), "MB/rank")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// decodeSpeed is the best of three runs, each with a prompt of one token.
func decodeSpeed(b *testing.B, url string, streams int) (best float64) {
	const tokens = 16
	body := fmt.Sprintf(`{"model": "llama", "prompt": [9], "max_tokens": %d, "n": %d, "temperature": 1, "ignore_eos": true}`, tokens, streams)
	for range 3 {
		began := time.Now()
		response, err := http.Post(url+"/v1/completions", "application/json", strings.NewReader(body))
		if err != nil {
			b.Fatal(err)
		}
		reply, err := io.ReadAll(response.Body)
		if _ = response.Body.Close(); err != nil || response.StatusCode != http.StatusOK {
			b.Fatalf("%s: %s, %v", response.Status, reply, err)
		}
		best = max(best, float64(streams*tokens)/time.Since(began).Seconds())
	}
	return best
}

// peakMegabytes is the most that a process, or any one of its children, has had resident.
func peakMegabytes(b *testing.B, pid int) float64 {
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	ofFamily := regexp.MustCompile(fmt.Sprintf(`(?ms)^P?Pid:\s+%d$.*^VmHWM:\s+(\d+) kB`, pid))
	var peaks []float64
	for _, path := range statuses {
		status, _ := os.ReadFile(path) // a stranger may have ended meanwhile
		if match := ofFamily.FindSubmatch(status); match != nil {
			kibibytes, _ := strconv.ParseFloat(string(match[1]), 64)
			peaks = append(peaks, kibibytes*1024/1e6)
		}
	}
	if len(peaks) == 0 {
		b.Fatalf("process %d has no status", pid)
	}
	return slices.Max(peaks)
}
