// Package mpi binds the little of MPI that Baton uses: the ranks of a job find
// each other, swap a few bytes and send messages. It loads MPICH or Open MPI at
// run time. Who plays which part in the job is left to its callers.
package mpi

import (
	"os"
	"strconv"
)

// LaunchedSize returns the number of processes that mpirun or srun started
// together with this one, or 0 if neither started it. It loads nothing.
func LaunchedSize() int {
	return firstNumber("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
}

// LaunchedRank returns this process's number in its job. It loads nothing.
func LaunchedRank() int {
	return firstNumber("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
}

func firstNumber(variables ...string) int {
	for _, name := range variables {
		if n, err := strconv.Atoi(os.Getenv(name)); err == nil && n >= 0 {
			return n
		}
	}
	return 0
}
