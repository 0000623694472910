//go:build integration

package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

const slurmConfig = `ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=%[1]s/munge.socket
StateSaveLocation=%[1]s
SlurmdSpoolDir=%[1]s
SlurmctldPidFile=%[1]s/slurmctld.pid
SlurmdPidFile=%[1]s/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES
`

// startSlurm runs a cluster of one node in a temporary folder.
func startSlurm(t *testing.T) {
	t.Helper()
	config := testproc.WriteFile(t, "slurm.conf", "")
	dir := filepath.Dir(config)
	for name, text := range map[string]string{"slurm.conf": fmt.Sprintf(slurmConfig, dir), "munge.key": rand.Text() + rand.Text()} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("SLURM_CONF", config)
	// Without --force, munged wants a folder that other users can enter.
	testproc.StartCommand(t, exec.Command("munged", "--foreground", "--force", "--socket", dir+"/munge.socket", "--key-file", dir+"/munge.key",
		"--pid-file", dir+"/munge.pid", "--seed-file", dir+"/munge.seed")).WaitLog("Created .* work threads")
	testproc.StartCommand(t, exec.Command("slurmctld", "-D"))
	testproc.StartCommand(t, exec.Command("slurmd", "-D")).WaitLog("slurmd started")
}

func TestSlurmScriptServesARequestAndStopsCleanly(t *testing.T) {
	if !inOwnNamespaces(t) {
		return
	}
	startSlurm(t)
	work := t.TempDir()
	read := func(name string) string {
		data, _ := os.ReadFile(filepath.Join(work, name)) // it may not be there yet
		return string(data)
	}
	t.Setenv("BATON", testproc.Command().Path)
	job := strings.TrimSpace(outputOf(t, exec.Command("sbatch", "--parsable", "--chdir", work, "--output", "log", "--ntasks", "3",
		deployDir+"slurm.sh", testmodel.Dir(t, "llama"), "--threads", "1")))
	defer func() {
		if t.Failed() {
			t.Log(read("log"))
		}
	}()
	folder := "baton-" + job + "/"
	testproc.Until(t, "the router is ready", func() bool { return read(folder+"address") != "" || strings.Contains(read("log"), "slurm.sh:") })
	if yaml, want := read(folder+"disagg.yaml"), "num_instances: 2\n  urls:\n    - localhost:8002\n    - localhost:8003\n"; !strings.HasSuffix(yaml, want) {
		t.Fatalf("the YAML is\n%s", yaml)
	}

	chat := func() *testproc.Process {
		return testproc.Start(t, "chat", "--url", "http://localhost:8000", "--max_tokens", "4", "Hi")
	}
	if refused := chat(); refused.Wait() == 0 || !strings.Contains(refused.Log(), "api_keys") {
		t.Errorf("without the key: %s", refused.Log())
	}
	key := read(folder + "api_key")
	t.Setenv("BATON_API_KEY", key)
	if answered := chat(); answered.Wait() != 0 || strings.TrimSpace(answered.Stdout()) == "" {
		t.Errorf("with the key: %s", answered.Log())
	}
	if shown := outputOf(t, exec.Command("sh", "-c", "cat /proc/[0-9]*/cmdline; true")) + read("log"); strings.Contains(shown, key) {
		t.Error("a command line or the log shows the key")
	}

	outputOf(t, exec.Command("scancel", "--batch", "--signal", "TERM", job))
	var state string
	testproc.Until(t, "the job has ended", func() bool {
		state = strings.TrimSpace(outputOf(t, exec.Command("squeue", "--noheader", "--states", "all", "--format", "%T", "--jobs", job)))
		return state != "RUNNING" && state != "COMPLETING"
	})
	if state != "COMPLETED" || pageAt("http://localhost:8001/version") != "" {
		t.Errorf("the job is %s, or a worker outlived it", state)
	}
}
