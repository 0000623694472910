//go:build engines

package engines

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/testproc"
)

// The weights are random, so a draft that is computed in any other way almost never has the same three tokens.
// A few differ all the same, where Baton's KV in 16 bits breaks a tie.
func TestVLLMDraftsAsBatonDoes(t *testing.T) {
	for _, kind := range []string{"eagle3", "eagle3_normed", "mtp"} {
		t.Run(kind, func(t *testing.T) {
			dir := t.TempDir()
			vllm := exec.CommandContext(t.Context(), program(t, "BATON_TEST_VLLM_PYTHON"), "../../../tools/engines/vllm_drafts.py", kind, dir, modelFolder(t))
			vllm.Env = append(os.Environ(), vllmEnvironment...)
			if out, err := vllm.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out[max(len(out)-6000, 0):])
			}
			recorded, err := os.ReadFile(filepath.Join(dir, "drafts.json"))
			if err != nil {
				t.Fatal(err)
			}
			worker, cases, same := startDrafting(t, kind, dir), gjson.ParseBytes(recorded).Array(), 0
			for _, c := range cases {
				_, reply := worker.post(api.Completions, `{"model":"any","max_tokens":8,"temperature":0,"ignore_eos":true,"prompt":`+c.Get("prompt").Raw+
					`,"disaggregated_params":{"request_type":"context_only"}}`)
				if got, want := gjson.Get(reply, "choices.0.disaggregated_params.draft_tokens").Raw, c.Get("draft|@ugly").Raw; got == want {
					same++
				} else {
					t.Logf("vLLM drafts %s, and Baton %s", want, got)
				}
			}
			if t.Logf("%d of %d drafts are the same", same, len(cases)); same <= len(cases)*3/4 {
				t.Fail()
			}
		})
	}
}

func startDrafting(t *testing.T, kind, dir string) server {
	target, drafter := model, "decoding_type: Eagle3, speculative_model: "+dir
	if kind == "mtp" {
		target, drafter = dir, "decoding_type: MTP"
	}
	file := testproc.WriteFile(t, "worker.yaml", "skip_tokenizer_init: true\nspeculative_config: {max_draft_len: 3, adaptive: false, "+drafter+"}")
	worker := testproc.Start(t, "serve", target, "--port", "0", "--threads", "1", "--server_role", "context", "--config", file)
	return server{t: t, address: strings.TrimPrefix(worker.URL(), "http://")}
}
