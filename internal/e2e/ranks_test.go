package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func parallel(tensor, pipeline int) string {
	return fmt.Sprintf("tensor_parallel_size: %d\npipeline_parallel_size: %d\n", tensor, pipeline)
}

const attentionDP = "enable_attention_dp: true\n"

func rankPID(t *testing.T, worker *testproc.Process, rank int) int {
	t.Helper()
	pid, err := strconv.Atoi(worker.WaitLog(fmt.Sprintf(`rank joined.* rank=%d pid=(\d+)`, rank))[1])
	if err != nil {
		t.Fatal(err)
	}
	return pid
}

func signalRank(t testing.TB, pid int, signal syscall.Signal) {
	t.Helper()
	if err := syscall.Kill(pid, signal); err != nil {
		t.Fatal(err)
	}
}

// expectOneAnswerAcross sends requests with several choices, a shared prefix and a prompt of several steps.
func (c cluster) expectOneAnswerAcross() {
	c.t.Helper()
	for seed, length := range []int{5, 70, 600} {
		c.expectReference(randomPrompt(seed, length).with(request{"max_tokens": 6, "n": 2, "temperature": 1, "logprobs": 3}))
	}
	expectHandedOver(c.generation)
	c.expectClean()
}

func TestRanksInRealProcessesGiveOneAnswer(t *testing.T) {
	c := layout{
		model: testmodel.EightHeads(t, 2), context: parallel(2, 2) + "pp_partition: [4, 1]", generation: parallel(2, 1) + attentionDP,
	}.start(t)
	c.expectOneAnswerAcross()
	child := rankPID(t, c.generation.process, 1)
	c.generation.process.Stop()
	if syscall.Kill(child, 0) == nil {
		t.Error("a rank is left after a clean stop")
	}
}

func TestAKilledRankFailsTheWholeWorkerByName(t *testing.T) {
	worker := startWorker(t, testmodel.EightHeads(t, 2), parallel(2, 2))
	victim, other := rankPID(t, worker.process, 2), rankPID(t, worker.process, 3)
	stream, err := worker.post(t.Context(), randomPrompt(1, 10).with(request{"max_tokens": 2000}).streamed())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = stream.Body.Close() }()
	signalRank(t, victim, syscall.SIGKILL)
	if code := worker.process.Wait(); code != 1 || !strings.Contains(worker.process.Log(), fmt.Sprintf("baton: rank 2 (pid %d ", victim)) {
		t.Errorf("the worker ended with status %d, or did not name rank 2", code)
	}
	if syscall.Kill(other, 0) == nil {
		t.Error("another rank is left")
	}
}

// The ranks share rank 0's standard error, so Kill returns only once they have ended too.
func TestNoRankOutlivesAKilledRankZero(t *testing.T) {
	startWorker(t, testmodel.Dir(t, "llama"), parallel(2, 2)).process.Kill()
}

func TestRanksIgnoreSignalsAndAFrozenOneIsMissingProgress(t *testing.T) {
	worker := startWorker(t, testmodel.Dir(t, "llama"), parallel(1, 2)+"stall_timeout_sec: 0.5")
	child, r := rankPID(t, worker.process, 1), randomPrompt(1, 10).with(request{"max_tokens": 200})
	want := worker.mustAsk(r).outcome
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGSTOP} {
		signalRank(t, child, signal)
	}
	var waiting sync.WaitGroup
	waiting.Go(func() { worker.expect(r, want) })
	expectUnhealthyUntilThawed(worker, child, &waiting)
}

func expectUnhealthyUntilThawed(worker server, frozen int, waiting *sync.WaitGroup) {
	health := func(status int) func() bool {
		return func() bool {
			response, err := http.Get(worker.url + "/health")
			return err == nil && response.Body.Close() == nil && response.StatusCode == status
		}
	}
	testproc.Until(worker.t, "the worker is unhealthy", health(http.StatusServiceUnavailable))
	signalRank(worker.t, frozen, syscall.SIGCONT)
	waiting.Wait()
	testproc.Until(worker.t, "the worker is healthy again", health(http.StatusOK))
}

// A generation worker takes no step before its KV has come, so no step can show the fault.
func TestAFrozenRankThatHoldsUpAHandOverIsMissingProgress(t *testing.T) {
	c := layout{generation: parallel(1, 2) + "stall_timeout_sec: 0.5"}.start(t)
	child := rankPID(t, c.generation.process, 1)
	signalRank(t, child, syscall.SIGSTOP)
	var waiting sync.WaitGroup
	waiting.Go(func() { _, _ = c.router.ask(randomPrompt(1, 10)) }) // the router may give the worker up
	expectUnhealthyUntilThawed(c.generation, child, &waiting)
	c.expectClean()
}

func TestALayoutThatTheModelCannotTakeIsRefusedWithThoseThatItCan(t *testing.T) {
	worker := testproc.Start(t, "serve", testmodel.EightHeads(t, 2), "--port", "0", "--tp_size", "3")
	if code := worker.Wait(); code != 1 || !strings.Contains(worker.Log(), "use 1, 2, 4 or 8") || strings.Contains(worker.Log(), "rank joined") {
		t.Errorf("status %d", code)
	}
}
