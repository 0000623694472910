//go:build integration

package engine

import (
	"testing"

	"baton/internal/mpi"
)

func TestIntegrationFailureCasesOnUCX(t *testing.T) { carrier{"UCX", "ucx"}.run(t) }

func TestIntegrationFailureCasesOnNIXL(t *testing.T) { carrier{"NIXL", "nixl"}.run(t) }

func TestIntegrationFailureCasesOnMPI(t *testing.T) {
	t.Setenv("SLURM_STEP_NUM_TASKS", "1") // this process is a job of one rank
	carrier{"MPI", "mpi"}.run(t)
	if err := mpi.Leave(t.Context()); err != nil {
		t.Error(err)
	}
}
