//go:build integration

package engine

import "testing"

func TestFailureCasesOnUCX(t *testing.T) { carrier{"UCX", "ucx"}.run(t) }

func TestFailureCasesOnNIXL(t *testing.T) { carrier{"NIXL", "nixl"}.run(t) }

func TestFailureCasesOnMPI(t *testing.T) {
	t.Setenv("SLURM_STEP_NUM_TASKS", "1") // this process is a job of one rank
	carrier{"MPI", "mpi"}.run(t)
}
