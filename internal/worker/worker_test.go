package worker

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/testmodel"
	"baton/internal/version"
)

var silent = slog.New(slog.DiscardHandler)

func writeFile(t *testing.T, dir, name, content string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestPlainRoutes(t *testing.T) {
	w := startLlama(t)
	health := w.call(http.MethodGet, api.HealthPath, "", "")
	expect(t, "health", health.StatusCode, http.StatusOK)
	expect(t, "announcement", health.Header.Get(api.WorkerHeader), version.String())
	expect(t, "version", gjson.Get(w.get(api.VersionPath), "version").Str, version.String())
	expect(t, "models", gjson.Get(w.get(api.ModelsPath), "data.#.id").Raw, `["llama"]`)
	for _, series := range []string{receivedBytes, recomputed, "baton_kv_pinned_blocks", "baton_kv_holds_expired_total", "baton_preemptions_total"} {
		expect(t, series, w.metric(series), "0")
	}
	w.ask(sampled.with(fields{"prompt": "Hi"}))
	const labels = `{engine_type="baton",model_name="llama"}`
	expect(t, "generated", w.metric("trtllm_generation_tokens_total"+labels), "24")
	expect(t, "blocks", w.metric("trtllm_kv_cache_max_blocks"+labels), "128")
}

func TestNotHealthyWhileLoading(t *testing.T) {
	cfg := configure(t, "llama")
	rec, err := newRecorder(cfg, silent)
	if err != nil {
		t.Fatal(err)
	}
	defer rec.close()
	loading := httptest.NewServer((&server{cfg: cfg, log: silent, recorder: rec, guard: new(access.Guard)}).handler())
	defer loading.Close()
	w := running{t: t, url: loading.URL}
	expect(t, "health", w.call(http.MethodGet, api.HealthPath, "", "").StatusCode, http.StatusServiceUnavailable)
	expect(t, "live", w.call(http.MethodGet, api.LivePath, "", "").StatusCode, http.StatusOK)
	expect(t, "request", w.open(fields{"prompt": "Hi"}, "").StatusCode, http.StatusServiceUnavailable)
	expect(t, "metric", w.metric(receivedBytes), "0")
}

// startEndless opens a stream that is far too long to end by itself during a test.
func startEndless(t *testing.T, changes ...func(*config.Worker)) (running, *http.Response) {
	cfg := configure(t, "llama")
	cfg.ServedModelName = "endless"
	for _, change := range changes {
		change(&cfg)
	}
	cfg.Model, cfg.LoadFormat, cfg.KVCache.MaxTokens = testmodel.Copy(t, "llama"), config.LoadDummy, 1<<20
	writeFile(t, cfg.Model, "config.json", strings.Replace(readConfig(t), `"max_position_embeddings": 2048`, `"max_position_embeddings": 1048576`, 1))
	w := startWorker(t, cfg)
	response := w.open(fields{"prompt": "Hi", "ignore_eos": true, "stream": true}, "")
	expect(t, "status", response.StatusCode, http.StatusOK)
	return w, response
}

func TestHangingUpStopsTheWork(t *testing.T) {
	w, response := startEndless(t)
	expect(t, "close", response.Body.Close(), nil)
	w.awaitClean()
}

func TestShutdownEndsStreamsWithAnError(t *testing.T) {
	w, response := startEndless(t)
	go w.stop()
	events := strings.Split(strings.TrimSpace(w.read(response)), "\n\n")
	expect(t, "last event", gjson.Get(strings.TrimPrefix(events[len(events)-1], "data: "), "error.message").Str, api.ErrDraining.Message)
}

func readConfig(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(testmodel.Dir(t, "llama"), "config.json"))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestWithoutATokenizer(t *testing.T) {
	dummy, skipping := configure(t, "llama"), configure(t, "llama")
	dummy.Model, dummy.LoadFormat = t.TempDir(), config.LoadDummy
	writeFile(t, dummy.Model, "config.json", readConfig(t))
	skipping.SkipTokenizerInit = true
	for _, cfg := range []config.Worker{dummy, skipping} {
		w := startWorker(t, cfg)
		ids := sampled.with(fields{"prompt": []int{7, 8}, "logprobs": 1})
		got := w.ask(ids)
		expect(t, "text", got.Text, "")
		expect(t, "ids", len(strings.Fields(got.TokenIDs)), 12)
		w.expectRefusal(fields{"prompt": "Hi"}, "prompt", "no tokenizer")
		w.expectRefusal(chatting("Hi"), "messages", "no tokenizer")
		expect(t, "files", w.call(http.MethodGet, api.TokenizerPath, "", "").StatusCode, http.StatusNotFound)
		w.expectRefusal(ids.with(fields{"stop": "a"}), "stop", "no tokenizer")
	}

	dummy.Tokenizer, dummy.DType = testmodel.Dir(t, "llama"), "float16"
	expect(t, "text with a borrowed tokenizer", startWorker(t, dummy).ask(chatting("Hi").with(sampled)).Text != "", true)
}

func TestWithoutAChatTemplate(t *testing.T) {
	startWorker(t, configure(t, "gpt2")).expectRefusal(chatting("Hi"), "messages", "--chat_template")
}

func TestStartFailsClearly(t *testing.T) {
	taken, _, err := api.Listen("127.0.0.1", 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = taken.Close() }()
	damaged := func(name string) func(*config.Worker) {
		return func(cfg *config.Worker) {
			cfg.Model = testmodel.Copy(t, "llama")
			writeFile(t, cfg.Model, name, "{")
		}
	}
	for says, change := range map[string]func(*config.Worker){
		"choose another port": func(cfg *config.Worker) { cfg.Model, cfg.Port = t.TempDir(), taken.Addr().(*net.TCPAddr).Port },
		"model.safetensors":   damaged("model.safetensors"),
		"tokenizer.json":      damaged("tokenizer.json"),
		"one block needs":     func(cfg *config.Worker) { cfg.KVCache.MaxGPUTotalBytes = 100 },
		"abacus":              func(cfg *config.Worker) { cfg.Kernels = "abacus" },
		"has no tokenizer":    func(cfg *config.Worker) { cfg.SkipTokenizerInit, cfg.ChatTemplate = true, "{{ 1 }}" },
	} {
		cfg := configure(t, "llama")
		change(&cfg)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // in case it does start
		defer cancel()
		if err := Run(ctx, cfg, silent); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an error that says %q", err, says)
		}
	}
}

func TestCancelledWhileLoading(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	expect(t, "result", Run(ctx, configure(t, "llama"), silent), nil)
}

func TestMaxCacheBytes(t *testing.T) {
	for _, c := range []struct {
		cache config.KVCache
		want  int64
	}{
		{config.KVCache{}, 250},
		{config.KVCache{MaxTokens: 5}, 1000},
		{config.KVCache{MaxTokens: 5, FreeGPUMemoryFraction: new(0.5)}, 500},
		{config.KVCache{MaxGPUTotalBytes: 600}, 600},
		{config.KVCache{MaxGPUTotalBytes: 600, FreeGPUMemoryFraction: new(0.5)}, 500},
		{config.KVCache{MaxTokens: 5, FreeGPUMemoryFraction: new(1e-9)}, 1},
	} {
		expect(t, "bytes", maxCacheBytes(c.cache, 1000), c.want)
	}
}
