package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/testmodel"
)

func TestJSONLogsHaveTheRequestIDAndNoPrompt(t *testing.T) {
	t.Parallel()
	up := start(t, "up", testmodel.Dir(t, "llama"), "--port=0", "--threads=1", "--log_format=json", "--log_level=debug", "--set=print_iter_log=true")
	url := up.WaitStdout(`http://\S+/v1/`)[0]
	_, answer := call(t, http.MethodPost, url+"completions", `{"model":"m","prompt":"swordfish","max_tokens":3,"ignore_eos":true}`)
	id := gjson.Get(answer, "id").Str
	up.WaitLog(`\[generation-0\] iteration","iter":"?2"?,"took":"[\d.]+.?s",.*"generation_requests":"?1"?,`)
	up.WaitLog(`"context":\["127`)
	up.WaitLog(`(?s)("request_id":"` + id + `".*){3}`) // the router and both workers
	up.Stop()
	for line := range strings.Lines(up.Log()) {
		if !gjson.Valid(line) || strings.Contains(line, "swordfish") {
			t.Errorf("the log has the line %s", line)
		}
	}
}
