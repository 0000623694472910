//go:build integration

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"baton/internal/testetcd"
	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func wantChat(t *testing.T, url string) {
	t.Helper()
	if chat := start(t, "chat", "--url", url, "--max_tokens", "2", "Hi"); chat.Wait() != 0 {
		t.Error(chat.Log())
	}
}

func TestTheClusterExampleWithEachStore(t *testing.T) {
	t.Parallel()
	store := testetcd.Start(t)
	_, etcdPort, _ := strings.Cut(store.Address(), ":")
	port := testproc.QuietPort(t)
	metadata := []string{"--metadata_server_config_file", testproc.WriteFile(t, "metadata.yaml", "server_type: etcd\nhostname: 127.0.0.1\nport: "+etcdPort+"\n")}
	for name, flags := range map[string]struct{ router, worker []string }{
		"the router's": {[]string{"-c", "../../examples/cluster.yaml", "--port", port}, []string{"--disagg_cluster_uri", "http://localhost:" + port}},
		"etcd": {
			[]string{"-c", "../../examples/cluster.yaml", "--port", "0", "--set", "disagg_cluster.cluster_uri=" + store.URI()},
			[]string{"--disagg_cluster_uri", store.URI()},
		},
		"metadata": {append([]string{"-c", testproc.WriteFile(t, "disagg.yaml", "port: 0\n")}, metadata...), metadata},
	} {
		t.Run(name, func(t *testing.T) {
			router := start(t, append([]string{"disaggregated"}, flags.router...)...)
			for _, role := range []string{"context", "generation"} {
				start(t, append([]string{"serve", testmodel.Dir(t, "llama"), "--port", "0", "--server_role", role}, flags.worker...)...).URL()
			}
			wantChat(t, router.URL())
		})
	}
}

// The example's own commands make the certificate, and up's own curl line calls it.
func TestTheGuardedExample(t *testing.T) {
	t.Parallel()
	example, err := filepath.Abs("../../examples/guarded.yaml")
	if err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(example)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	shell := func(line string) string {
		cmd := exec.Command("sh", "-c", line)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "BATON_API_KEY=key")
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", line, err, out)
		}
		return string(out)
	}
	shell(regexp.MustCompile(`openssl req .*`).FindString(string(text)))
	cmd := isolated(t.TempDir(), "", "up", testmodel.Dir(t, "llama"), "-c", example, "--port", "0")
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "BATON_API_KEYS=key")
	curl := testproc.StartCommand(t, cmd).WaitStdout(`(?m)^  (curl https:.*)\n`)[1]
	if answer := shell(curl + " --noproxy localhost"); !strings.Contains(answer, `"completion_tokens"`) {
		t.Errorf("%s: %s", curl, answer)
	}
}
