//go:build engines

package engines

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/model/hub"
	"baton/internal/telemetry"
	"baton/internal/testproc"
)

const (
	model = "HuggingFaceTB/SmolLM2-135M-Instruct"
	// blockSize is that of vLLM on a CPU.
	blockSize = 128
)

// vllmEnvironment keeps it on loopback, and on one core.
var vllmEnvironment = []string{"VLLM_HOST_IP=127.0.0.1", "VLLM_NO_USAGE_STATS=1", "VLLM_CPU_OMP_THREADS_BIND=nobind", "OMP_NUM_THREADS=1"}

// modelFolder spares vLLM the hub's listing, which a mirror may lack or have for another revision.
func modelFolder(t *testing.T) string {
	dir, err := hub.Fetch(t.Context(), model, hub.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// launchVLLM has the flags of docs/vllm.md, and those that make it small. It computes in
// float32, in which a hand-over or a cache hit does not change the likeliest token.
func launchVLLM(t *testing.T, role string) server {
	port := testproc.QuietPort(t)
	cmd := exec.Command(program(t, "BATON_TEST_VLLM_PYTHON"), "-m", "vllm.entrypoints.openai.api_server", "--model", modelFolder(t), "--host", "127.0.0.1", "--port", port,
		"--served-model-name", model, "--enable-prompt-tokens-details",
		"--kv-transfer-config", `{"kv_connector":"NixlConnector","kv_role":"`+role+`","kv_buffer_device":"cpu"}`,
		"--kv-events-config", fmt.Sprintf(`{"enable_kv_cache_events":true,"publisher":"zmq","endpoint":"tcp://*:%s","replay_endpoint":"tcp://*:%s"}`,
			testproc.QuietPort(t), testproc.QuietPort(t)),
		"--enforce-eager", "--dtype", "float32", "--max-model-len", "1024", "--kv-cache-memory-bytes", "400000000")
	cmd.Env = append(os.Environ(), "VLLM_NIXL_SIDE_CHANNEL_HOST=127.0.0.1", "VLLM_NIXL_SIDE_CHANNEL_PORT="+testproc.QuietPort(t),
		"UCX_TLS=tcp,self", "UCX_NET_DEVICES=lo")
	cmd.Env = append(cmd.Env, vllmEnvironment...)
	return launch(t, port, cmd)
}

func (s server) vllm(series string) float64 { return s.sum("/metrics", "vllm:"+series) }

// story is a prompt of between one and two blocks, which shares no block with another's.
func story(hero string) string {
	return fmt.Sprintf("%q", strings.Repeat(hero+" walked down to the river, and counted the boats that passed. ", 11)+"Then")
}

func chat(content string) string {
	return `{"model":"` + model + `","messages":[{"role":"user","content":` + content + `}],"max_completion_tokens":4,"temperature":0`
}

func completion(prompt string) string {
	return `{"model":"` + model + `","prompt":` + prompt + `,"max_tokens":4,"temperature":0`
}

// TestVLLM starts its two workers once, since that takes most of its time.
func TestVLLM(t *testing.T) {
	first, second := launchVLLM(t, "kv_producer"), launchVLLM(t, "kv_consumer")
	first.awaitHealth()
	second.awaitHealth()
	for _, c := range []struct {
		name string
		test func(t *testing.T, first, second server)
	}{{"pool", testPool}, {"pair", testPair}, {"release", testRelease}, {"wrong dialect", testWrongDialect}} {
		t.Run(c.name, func(t *testing.T) {
			c.test(t, server{t: t, address: first.address}, server{t: t, address: second.address})
		})
	}
}

// Each worker is given a prompt behind the router's back, one before the router starts, so only their events can tell it.
func testPool(t *testing.T, first, second server) {
	early, late := chat(story("Ada")), chat(story("Bo"))
	wantEarly := second.ask(api.Chat, early+`}`)
	r := startRouter(t, "dialect: vllm\ngeneration_servers:\n  urls: [%s, %s]\n"+
		"  router: {type: kv_cache_aware, prefix_index: exact, tokenizer_dir: %s, track_routed_blocks: false}", first.address, second.address, model)
	wantLate := first.ask(api.Chat, late+`}`)
	testproc.Until(t, "both blocks were indexed", func() bool { return r.sum(api.MetricsPath, "baton_router_kv_blocks") >= 2 })

	wantEarly.cached, wantLate.cached = blockSize, blockSize
	for _, form := range forms {
		expect(t, "the early prompt", r.ask(api.Chat, early+form), wantEarly)
	}
	for _, form := range forms {
		expect(t, "the late prompt", r.ask(api.Chat, late+form), wantLate)
	}
	expect(t, "predicted tokens", r.sum(api.MetricsPath, "baton_router_predicted_cached_tokens_total"), 4*blockSize)
	expect(t, "resyncs", r.sum(api.MetricsPath, "baton_router_kv_resyncs_total"), 0)

	for _, c := range [][3]string{
		{"/tokenize", `{"prompt":"Hello there"}`, "count"},
		{"/v1/responses", `{"model":"` + model + `","input":"Hi","max_output_tokens":2}`, "output.0"},
		{"/v1/messages", `{"model":"` + model + `","messages":[{"role":"user","content":"Hi"}],"max_tokens":2}`, "content.0"},
	} {
		if status, reply := r.post(api.Endpoint(c[0]), c[1]); status != http.StatusOK || !gjson.Get(reply, c[2]).Exists() {
			t.Errorf("%s: got %d %s", c[0], status, reply)
		}
	}
	expect(t, "trial", r.get(api.HealthGeneratePath), "The workers generated a token.\n")
}

const pair = "dialect: vllm\ncontext_servers: {urls: [%s]}\ngeneration_servers: {urls: [%s]}\n"

// The context worker, asked for the whole answer afterwards, is the reference.
func testPair(t *testing.T, context, generation server) {
	r := startRouter(t, pair, context.address, generation.address)
	computed := func() float64 {
		page := generation.get("/metrics")
		_, line, _ := strings.Cut(page[strings.Index(page, "\nvllm:prompt_tokens_by_source_total"):], `source="local_compute"} `)
		return gjson.Parse(line).Float()
	}
	before, handOvers := computed(), 0
	for i, form := range forms {
		for _, c := range []struct {
			path      api.Endpoint
			body      string
			handOvers int
		}{
			{api.Chat, chat(story(fmt.Sprint("Cy", i))), 1},
			{api.Completions, completion(fmt.Sprintf(`["%d apples and","%[1]d pears or"]`, i)), 2},
			{api.Completions, strings.Replace(completion(fmt.Sprintf(`"%d plums"`, i)), `"temperature":0`, `"seed":7,"n":2`, 1), 2},
		} {
			got, want := r.ask(c.path, c.body+form), context.ask(c.path, c.body+form)
			want.cached = 0 // no worker had seen it
			expect(t, c.body[len(c.body)-60:]+form, got, want)
			handOvers += c.handOvers
		}
	}
	expect(t, "cached tokens of a prompt that the context worker has", r.ask(api.Chat, chat(story("Bo"))+forms[1]).cached, blockSize)
	handOvers++

	testproc.Until(t, "each transfer was counted", func() bool { return generation.vllm("nixl_bytes_transferred_count") == float64(handOvers) })
	t.Logf("%d hand-overs moved %.0f bytes", handOvers, generation.vllm("nixl_bytes_transferred_sum"))
	if again := computed() - before; again > float64(handOvers) { // vLLM computes each prompt's last token again, to sample from it
		t.Errorf("the generation worker computed %v prompt tokens", again)
	}
	expect(t, "failed transfers", generation.vllm("nixl_num_failed_transfers_total"), 0)
	expect(t, "unheld prefills", r.sum(api.MetricsPath, "baton_router_unheld_prefills_total"), 0)
	expect(t, "flow", gjson.Get(r.get(telemetry.RequestsPath+"?limit=1"), "requests.0.flow").Str, string(telemetry.FlowContextFirst))

	for _, form := range forms { // only the generation worker sees this limit
		if status, reply := r.post(api.Completions, `{"prompt":"Hi","max_tokens":5000`+form); status != http.StatusBadRequest || !strings.Contains(reply, "1024") {
			t.Errorf("got %d %s", status, reply)
		}
	}
	expectFreed(t, context)
}

func expectFreed(t *testing.T, context server) {
	t.Helper()
	testproc.Until(t, "no block was held", func() bool { return context.vllm("kv_cache_usage_perc") == 0 })
	expect(t, "leases that ran out", context.vllm("nixl_num_kv_expired_reqs_total"), 0)
}

// A probe may notice the loss before the ticket comes. The other worker then serves the request, and nothing is abandoned.
func testRelease(t *testing.T, context, generation server) {
	status := http.StatusOK
	for tries := 0; status == http.StatusOK && tries < 5; tries++ {
		before := generation.vllm("nixl_bytes_transferred_count")
		status = abandon(t, context, generation, fmt.Sprintf(`"%d readers of this"`, tries))
		testproc.Until(t, "the ticket was spent", func() bool { return generation.vllm("nixl_bytes_transferred_count") == before+1 })
	}
	expect(t, "status", status, http.StatusBadGateway)
	expectFreed(t, context)
}

// abandon has the generation worker that is next in turn go away as the ticket comes, with no retry allowed.
func abandon(t *testing.T, context, generation server, prompt string) (status int) {
	leaving := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") }))
	defer leaving.Close()
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: context.address})
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.Request.Method == http.MethodPost {
			leaving.Close()
		}
		return nil
	}
	front := httptest.NewServer(testproc.Duplex(proxy))
	defer front.Close()
	r := startRouter(t, pair+"max_retries: 0", front.Listener.Addr(), leaving.Listener.Addr().String()+", "+generation.address)
	status, _ = r.post(api.Completions, completion(prompt)+`}`)
	return status
}

func testWrongDialect(t *testing.T, first, _ server) {
	file := testproc.WriteFile(t, "disagg.yaml", "dialect: sglang\nport: 0\ngeneration_servers: {urls: ["+first.address+"]}")
	testproc.Start(t, "disaggregated", "-c", file).WaitLog(first.address + " speaks the wrong dialect: it runs vLLM")
}
