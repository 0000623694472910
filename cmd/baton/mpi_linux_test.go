//go:build integration

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

const mpiDeployment = `model: %s
threads: 1
cache_transceiver_config: {backend: MPI}
context_servers: {tensor_parallel_size: 2, urls: [%q]}
generation_servers: {urls: [%q]}
`

func mpiFile(t *testing.T) (path, generationURL string) {
	t.Helper()
	free := freeAddresses(t, 2)
	return testproc.WriteFile(t, "disagg.yaml", fmt.Sprintf(mpiDeployment, testmodel.Dir(t, "llama"), free[0], free[1])), "http://" + free[1]
}

// wantJobServes runs a file's three ranks below a launcher.
func wantJobServes(t *testing.T, launcher ...string) *testproc.Process {
	t.Helper()
	file, generation := mpiFile(t)
	job := testproc.StartCommand(t, exec.Command(launcher[0], append(launcher[1:], "-n", "3", testproc.Command().Path, "disaggregated_mpi_worker", "-c", file)...))
	job.WaitLog("ready .*worker=context-0")
	job.WaitLog("ready .*worker=generation-0")
	wantServed(t, start(t, "disaggregated", "-c", file, "--port", "0"))
	wantCarried(t, generation, "mpi")
	return job
}

func TestAnMPIJobDrainsOnSIGTERM(t *testing.T) {
	job := wantJobServes(t, "mpirun")
	job.Signal(syscall.SIGTERM)
	if job.Wait() != 0 || strings.Count(job.Log(), "draining") != 2 || job.Stdout() != "" {
		t.Errorf("both workers should drain, and mpirun end quietly; it printed %q", job.Stdout())
	}
}

func TestSrunStartsAnMPIJob(t *testing.T) {
	if inOwnNamespaces(t) {
		startSlurm(t)
		wantJobServes(t, "srun", "--mpi=pmi2")
		if left, _ := filepath.Glob("/dev/shm/*"); len(left) > 0 {
			t.Errorf("a kill would leave %v behind", left)
		}
	}
}

// descendants returns the processes below pid, parents first.
func descendants(pid int) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list) // a thread may have ended
		for field := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(field)
			pids = append(append(pids, child), descendants(child)...)
		}
	}
	return pids
}

func TestNoPartOfUpsMPIJobOutlivesAnother(t *testing.T) {
	for _, victim := range []string{"up", "mpirun", "rank"} {
		t.Run(victim, func(t *testing.T) {
			file, _ := mpiFile(t)
			up := start(t, "up", "-c", file, "--port", "0")
			wantServed(t, up)
			mpirun := up.ChildPIDs()["mpirun"]
			job := append([]int{mpirun}, descendants(mpirun)...)
			if len(job) < 4 {
				t.Fatalf("the job's processes are %v", job)
			}
			if victim == "up" {
				up.Kill()
			} else if err := syscall.Kill(map[string]int{"mpirun": mpirun, "rank": job[len(job)-1]}[victim], syscall.SIGKILL); err != nil {
				t.Fatal(err)
			} else if up.Wait() != 1 || !strings.Contains(up.Log(), "so everything was stopped") {
				t.Error("up should fail, and say so")
			}
			for _, pid := range job {
				testproc.Until(t, "the job has ended", func() bool { return !isRunning(pid) })
			}
		})
	}
}
