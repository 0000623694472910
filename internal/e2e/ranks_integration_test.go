//go:build integration

package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func TestIntegrationLayoutsInRealProcesses(t *testing.T) {
	for _, c := range []struct {
		kvHeads             int
		context, generation string
	}{
		{1, parallel(8, 1), parallel(2, 4)},
		{2, parallel(1, 4), parallel(8, 2)},
		{8, parallel(4, 2) + attentionDP, parallel(4, 1)},
		{8, parallel(1, 1), parallel(2, 2) + attentionDP},
	} {
		t.Run(fmt.Sprint(c.kvHeads, " KV heads"), func(t *testing.T) {
			layout{model: testmodel.EightHeads(t, c.kvHeads), context: c.context, generation: c.generation}.start(t).expectOneAnswerAcross()
		})
	}
}

// Each of the two workers takes a hand-over from the other.
func TestIntegrationTensorParallelThreeOnTheRealModel(t *testing.T) {
	c := layout{model: realModel, context: parallel(3, 1), generation: parallel(3, 2) + "pp_partition: [17, 13]"}.start(t)
	licence := readFile(t, filepath.Join(checkout, "LICENSE"))
	for turn := range 2 {
		c.expectReference(request{"prompt": licence[1000*turn:][:700], "max_tokens": 12, "ignore_eos": true, "logprobs": 5, "seed": 1, "temperature": turn})
		expectHandedOver(c.generation)
		c.context, c.generation = c.generation, c.context
		c.router = startRouter(t, []string{c.context.address()}, []string{c.generation.address()})
	}
}

// serveUnderMPI runs a worker with that many processes under the real mpirun.
func serveUnderMPI(t *testing.T, processes int, model, yaml string) *testproc.Process {
	t.Helper()
	baton := testproc.Command("serve", model, "--host", "127.0.0.1", "--port", "0", "--config", testproc.WriteFile(t, "worker.yaml", longLease+yaml))
	mpirun := exec.Command("mpirun", append([]string{"-n", fmt.Sprint(processes)}, baton.Args...)...)
	mpirun.Env = baton.Env
	job := testproc.StartCommand(t, mpirun)
	t.Cleanup(func() { job.Signal(syscall.SIGTERM); job.Wait() }) // a killed mpirun would leave its ranks
	return job
}

func TestIntegrationRanksJoinUnderMPI(t *testing.T) {
	model := testmodel.EightHeads(t, 2)
	c := layout{model: model, context: parallel(2, 1)}.start(t)
	job := serveUnderMPI(t, 4, model, parallel(2, 2))
	c.generation = server{t: t, url: job.URL(), process: job}
	c.router = startRouter(t, []string{c.context.address()}, []string{c.generation.address()})
	c.expectOneAnswerAcross()
	job.Stop()

	job = serveUnderMPI(t, 2, model, parallel(2, 1))
	job.URL()
	if signalRank(t, rankPID(t, job, 1), syscall.SIGKILL); job.Wait() == 0 {
		t.Error("the job ended well without a rank")
	}

	job = serveUnderMPI(t, 3, model, parallel(2, 1))
	if job.Wait() == 0 || !strings.Contains(job.Log(), "the launcher started 3 processes") {
		t.Error("three processes were taken for two ranks")
	}
}
