//go:build integration

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

// A carrier is a backend, and the label that its bytes must be counted under.
type carrier struct{ backend, label string }

var (
	libraryCarriers = []carrier{{"UCX", "ucx"}, {"NIXL", "nixl"}, {"MPI", "mpi"}}
	allCarriers     = append([]carrier{{"DEFAULT", "shm"}, {"TCP", "tcp"}}, libraryCarriers...)
)

func (c carrier) yaml() string {
	return fmt.Sprintf("cache_transceiver_config: {backend: %s, kv_transfer_timeout_ms: 600000}\n", c.backend)
}

// expectCarried wants all KV to have come this way, and nothing to have been recomputed.
func (c carrier) expectCarried(generation server) {
	generation.t.Helper()
	for _, other := range allCarriers {
		if bytes := generation.metric(`baton_kv_received_bytes_total{transport="` + other.label + `"}`); (bytes > 0) != (other.label == c.label) {
			generation.t.Errorf("with backend %s, %g bytes came by %s", c.backend, bytes, other.label)
		}
	}
	if failed := generation.metric(recomputed); failed != 0 {
		generation.t.Errorf("%g hand-overs were recomputed", failed)
	}
}

// under makes cmd run below another program, such as mpirun.
func under(cmd *exec.Cmd, prefix ...string) *exec.Cmd {
	outer := exec.Command(prefix[0], slices.Concat(prefix[1:], cmd.Args)...)
	outer.Env = cmd.Env
	return outer
}

func deploymentFile(t *testing.T, model, context, generation string) string {
	t.Helper()
	indented := func(lines string) string { return strings.ReplaceAll("\n"+lines, "\n", "\n  ") }
	return testproc.WriteFile(t, "disagg.yaml", fmt.Sprintf("model: %s\ncontext_servers:%s\ngeneration_servers:%s\n", model, indented(context), indented(generation)))
}

// jobWorker waits for a worker of disaggregated_mpi_worker.
func jobWorker(t *testing.T, job *testproc.Process, name string) server {
	t.Helper()
	return server{t: t, process: job, url: job.WaitLog(`INFO +ready .*?worker=` + name + ` .*?\burl=(\S+)`)[1]}
}

// start runs a pair of workers, which have that many ranks together, and a router.
func (c carrier) start(t *testing.T, model, context, generation string, ranks int) cluster {
	t.Helper()
	pair := cluster{t: t}
	if c.backend == "MPI" {
		file := deploymentFile(t, model, c.yaml()+context, c.yaml()+generation)
		job := testproc.StartCommand(t, under(testproc.Command("disaggregated_mpi_worker", "-c", file), "mpirun", "-n", fmt.Sprint(ranks)))
		pair.context, pair.generation = jobWorker(t, job, "context-0"), jobWorker(t, job, "generation-0")
	} else {
		pair.context, pair.generation = startWorker(t, model, c.yaml()+context), startWorker(t, model, c.yaml()+generation)
	}
	pair.router = startRouter(t, []string{pair.context.address()}, []string{pair.generation.address()})
	return pair
}

// A questionnaire is requests, and what one aggregated worker answers.
type questionnaire struct {
	requests []request
	want     []outcome
}

func newQuestionnaire(t *testing.T, model string, requests ...request) questionnaire {
	t.Helper()
	alone := startWorker(t, model, "kv_cache_config: {enable_block_reuse: false}")
	defer alone.process.Stop()
	q := questionnaire{requests: requests}
	for _, r := range requests {
		q.want = append(q.want, alone.mustAsk(r).outcome)
	}
	return q
}

// realQuestions has a prompt whose KV is several times a channel's region.
func realQuestions(t *testing.T) questionnaire {
	t.Helper()
	licence := strings.Join(strings.Fields(readFile(t, filepath.Join(checkout, "LICENSE"))), " ")
	var requests []request
	for i, length := range []int{10, 150, 1000} {
		requests = append(requests, request{"prompt": licence[i*50:][:length], "max_tokens": 8, "ignore_eos": true, "logprobs": 5, "seed": i, "temperature": i % 2})
	}
	return newQuestionnaire(t, realModel, requests...)
}

// gridQuestions crosses prompt lengths around a block of 8 with no, partial and full cache hits.
func gridQuestions(t *testing.T, model string) questionnaire {
	t.Helper()
	var requests []request
	for _, length := range []int{1, 7, 8, 9, 24, 24, 100} {
		requests = append(requests, randomPrompt(1, length).with(request{"max_tokens": 4, "logprobs": 2}))
	}
	return newQuestionnaire(t, model, requests...)
}

func (q questionnaire) askAtOnce(router server) {
	var clients sync.WaitGroup
	for i, r := range q.requests {
		clients.Go(func() { router.expect(r.forms()[i%2], q.want[i]) })
	}
	clients.Wait()
}

func (q questionnaire) askInTurn(router server) {
	for i, r := range q.requests {
		router.expect(r, q.want[i])
	}
}

func TestIntegrationEveryTransportGivesOneAnswerWithTheRealModel(t *testing.T) {
	questions := realQuestions(t)
	for _, c := range allCarriers {
		t.Run(c.label, func(t *testing.T) {
			pair := c.start(t, realModel, "threads: 1\nmax_num_tokens: 64", "threads: 1\nkv_cache_config: {tokens_per_block: 16}", 2)
			questions.askAtOnce(pair.router)
			c.expectCarried(pair.generation)
			pair.expectClean()
			pair.generation.process.Stop()
		})
	}
}

// Block sizes and parallel layouts differ between the sides, and prompts meet each state of the caches.
func TestIntegrationD3_D5_E2_EveryLibraryConvertsBetweenLayouts(t *testing.T) {
	model := testmodel.Dir(t, "llama")
	questions := gridQuestions(t, model)
	for _, c := range libraryCarriers {
		t.Run(c.label, func(t *testing.T) {
			pair := c.start(t, model,
				"threads: 1\ntensor_parallel_size: 2\nmax_num_tokens: 16\nkv_cache_config: {tokens_per_block: 8}",
				"threads: 1\npipeline_parallel_size: 2\nkv_cache_config: {tokens_per_block: 4}", 4)
			questions.askInTurn(pair.router)
			questions.askAtOnce(pair.router)
			c.expectCarried(pair.generation)
			pair.expectClean()
			pair.generation.process.Stop()
		})
	}
}

// Each worker in turn is killed and started again, while the other stays up. An MPI job cannot take in a new rank.
func TestIntegrationC2_ALibraryMeetsARestartedWorker(t *testing.T) {
	model := testmodel.Dir(t, "llama")
	questions := gridQuestions(t, model)
	for _, c := range libraryCarriers[:2] {
		t.Run(c.label, func(t *testing.T) {
			const uncached = "kv_cache_config: {enable_block_reuse: false}"
			pair := c.start(t, model, uncached, uncached, 2)
			questions.askAtOnce(pair.router)
			for _, victim := range []*server{&pair.context, &pair.generation} {
				victim.restart()
				questions.askAtOnce(startRouter(t, []string{pair.context.address()}, []string{pair.generation.address()}))
				c.expectCarried(pair.generation)
			}
		})
	}
}

func TestIntegrationUCXVariablesTakeEffect(t *testing.T) {
	yaml := testproc.WriteFile(t, "worker.yaml", "cache_transceiver_config: {backend: UCX}\nenv_overrides: {UCX_TLS: nonsense}")
	worker := testproc.Start(t, "serve", testmodel.Dir(t, "llama"), "--port", "0", "--config", yaml)
	if worker.Wait() != 1 || !strings.Contains(worker.Log(), "check UCX_TLS") {
		t.Error("a worker with no usable UCX transport should stop, and name the variable")
	}
}

func TestIntegrationAnMPIJobOfTheWrongSizeIsRefused(t *testing.T) {
	file := deploymentFile(t, testmodel.Dir(t, "llama"), "tensor_parallel_size: 2", "num_instances: 2")
	job := testproc.StartCommand(t, under(testproc.Command("disaggregated_mpi_worker", "-c", file), "mpirun", "-n", "3"))
	if job.Wait() == 0 || !strings.Contains(job.Log(), "need 4 ranks") {
		t.Error("the job should fail, and say how many ranks it needs")
	}
}

func TestIntegrationUpRunsMPIWorkersUnderEitherLauncher(t *testing.T) {
	model, c := testmodel.Dir(t, "llama"), carrier{"MPI", "mpi"}
	questions := gridQuestions(t, model)
	file := deploymentFile(t, model, c.yaml()+"tensor_parallel_size: 2", c.yaml())
	for name, folder := range map[string]string{"MPICH": "", "OpenMPI": os.Getenv("BATON_TEST_OPEN_MPI") + ":"} {
		t.Run(name, func(t *testing.T) {
			if folder == ":" {
				t.Fatal("BATON_TEST_OPEN_MPI should name the folder of Open MPI's mpirun")
			}
			cmd := testproc.Command("up", "-c", file, "--port", "0")
			cmd.Env = append(cmd.Env, "PATH="+folder+os.Getenv("PATH"), "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")
			up := testproc.StartCommand(t, cmd)
			questions.askAtOnce(server{t: t, url: up.URL()})
			c.expectCarried(server{t: t, url: up.ChildURL("generation-0")})
			up.Stop()
			if strings.Contains(up.Log(), "ERROR") || syscall.Kill(up.ChildPIDs()["mpirun"], 0) == nil {
				t.Error("mpirun should have ended, and quietly")
			}
		})
	}
}

func TestIntegrationUpSaysWhyAnMPIWorkerFailed(t *testing.T) {
	c := carrier{"MPI", "mpi"}
	up := testproc.Start(t, "up", "--port", "0", "-c", deploymentFile(t, testmodel.Dir(t, "llama"), c.yaml(), c.yaml()+"chat_template: '{% if %}'"))
	if up.Wait() != 1 || !strings.Contains(up.Log()[strings.LastIndex(up.Log(), "baton: "):], "template") {
		t.Error("up should fail with the worker's own error")
	}
}
