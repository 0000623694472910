package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func TestAnOutputFolderAloneGivesWholeEntriesUnderUp(t *testing.T) {
	dir := t.TempDir()
	file := testproc.WriteFile(t, "disagg.yaml", "port: 0\nperf_metrics_output_dir: "+dir+"\ncontext_servers: {}\ngeneration_servers: {}\n")
	up := testproc.Start(t, "up", testmodel.Dir(t, "llama"), "-c", file)
	server{t: t, url: up.URL()}.mustAsk(randomPrompt(1, 40).with(request{"max_tokens": 3}))
	var line gjson.Result
	server{t: t, url: up.URL()}.await(contextCalls, func(float64) bool { // until the router has collected and written
		paths, _ := filepath.Glob(filepath.Join(dir, "*disagg*"))
		for _, path := range paths {
			data, _ := os.ReadFile(path)
			line = gjson.ParseBytes(data)
		}
		return gjson.Valid(line.Raw)
	})
	if !line.Get("ctx_perf_metrics").IsObject() || !line.Get("gen_perf_metrics").IsObject() {
		t.Errorf("got %s", line.Raw)
	}
}
