package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func runDoctor(t *testing.T, yaml string, flags ...string) (output string, code int) {
	t.Helper()
	doctor := testproc.Start(t, append([]string{"doctor", "-c", testproc.WriteFile(t, "disagg.yaml", yaml), "--prompt_tokens", "40"}, flags...)...)
	code = doctor.Wait()
	return doctor.Stdout() + doctor.Log(), code
}

func TestDoctorTellsGoodPairsFromBad(t *testing.T) {
	const key, tcp = "internal_request_auth_key: secret\n", "cache_transceiver_config: {backend: TCP}\n"
	model := testmodel.Dir(t, "llama")
	generation, good := startWorker(t, model, key+tcp), startWorker(t, model, key+tcp)
	other := testmodel.Copy(t, "llama")
	editJSON(t, other, "config.json", func(config map[string]any) { config["rms_norm_eps"] = 0.01 })
	gone := startWorker(t, model, key+tcp)
	cases := []struct {
		context server
		line    string
	}{
		{good, `ok +%s  tcp, [\d.]+ MB in [\d.]+ ms, \d+ MB/s`},
		{startWorker(t, other, key+tcp), `FAILED +%s  .*(differ|fingerprint)`},
		{startWorker(t, model, key+tcp+"advertise_host: '::1'"), `FAILED +%s  .*\[::1\]:\d+`}, // it listens on 127.0.0.1 alone
		{startWorker(t, model, "internal_request_auth_key: another"), `FAILED +%s  context worker: it refuses the key`},
		{gone, `FAILED +%s  context worker: cannot reach it`},
	}
	gone.process.Stop()
	var urls []string
	for _, c := range cases {
		urls = append(urls, c.context.address())
	}
	output, code := runDoctor(t, fmt.Sprintf("%scontext_servers: {urls: %s}\ngeneration_servers: {urls: [%q]}", key, mustMarshal(urls), generation.address()))
	if code != 1 || !strings.Contains(output, "4 of 5 pairs") {
		t.Errorf("exit status %d:\n%s", code, output)
	}
	for _, c := range cases {
		if want := fmt.Sprintf(c.line, c.context.address()+" -> "+generation.address()); !regexp.MustCompile(want).MatchString(output) {
			t.Errorf("no line matches %s:\n%s", want, output)
		}
	}
	for _, c := range cases[:3] { // also where nobody could fetch the hold
		c.context.await(holds, zero)
	}

	router := startRouter(t, []string{good.address()}, []string{generation.address()}, routerYAML{top: key})
	_, port, _ := strings.Cut(router.address(), ":")
	if output, code := runDoctor(t, key+"hostname: 127.0.0.1", "--port", port); code != 0 || strings.Count(output, "ok ") != 1 {
		t.Errorf("with the router's list of workers, exit status %d:\n%s", code, output)
	}
}
