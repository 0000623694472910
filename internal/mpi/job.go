package mpi

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"baton/internal/native"
)

// threadFunneled is the level at which only the thread that initialised MPI calls it.
const threadFunneled = 1

// job is global because MPI is: a process joins one job, once.
var job struct {
	sync.Mutex
	world, worker *Comm
	err           error
}

// World joins the job, if this process has not yet, and returns all of its
// ranks. It waits until every rank has called it.
func World(ctx context.Context) (*Comm, error) {
	job.Lock()
	defer job.Unlock()
	if job.world == nil && job.err == nil {
		job.world, job.err = join(ctx)
		job.worker = job.world
	}
	return job.world, job.err
}

// Worker returns the ranks that make up this process's worker: those of the
// whole job, unless [Partition] has divided it.
func Worker(ctx context.Context) (*Comm, error) {
	if _, err := World(ctx); err != nil {
		return nil, err
	}
	job.Lock()
	defer job.Unlock()
	return job.worker, nil
}

// Partition divides the job into workers. Every rank calls it, and those that
// give the same number make up one.
func Partition(ctx context.Context, worker int) error {
	world, err := World(ctx)
	if err != nil {
		return err
	}
	ranks, err := world.split(ctx, worker)
	if err != nil {
		return err
	}
	job.Lock()
	defer job.Unlock()
	job.worker = ranks
	return nil
}

// Leave waits for all ranks to call it, and ends MPI. A launcher takes a rank
// that exits without it for a crash, and kills the rest; so call it after a
// clean stop only. It does nothing in a process that never joined.
func Leave(ctx context.Context) error {
	job.Lock()
	world := job.world
	job.world, job.worker, job.err = nil, nil, errors.New("this process has left its MPI job")
	job.Unlock()
	if world == nil {
		return nil
	}
	// MPI_Finalize may spin while it waits for the others.
	if err := world.barrier(ctx); err != nil {
		return err
	}
	err := world.thread.Do(ctx, func() error {
		world.running = false
		return world.check("Finalize", world.finalize.Call())
	})
	if err == nil {
		world.thread.Stop()
	}
	return err
}

// A session is the library and its thread.
type session struct {
	*abi
	thread *native.Thread
	// running is true between MPI_Init and MPI_Finalize. Only the thread uses it.
	running bool
}

func join(ctx context.Context) (*Comm, error) {
	a, err := loadABI()
	if err != nil {
		return nil, err
	}
	launched := LaunchedSize()
	if launched == 0 {
		return nil, errors.New("MPI needs a launcher: run the workers as mpirun -n N baton disaggregated_mpi_worker -c FILE, or with baton up -c FILE")
	}
	s := &session{abi: a}
	s.thread = native.NewThread(s.progress)
	var world *Comm
	if err := s.thread.Do(ctx, func() (err error) { world, err = s.initialise(); return err }); err != nil {
		return nil, fmt.Errorf("join the MPI job: %w", err)
	}
	if world.size != launched {
		return nil, fmt.Errorf("the launcher started %d ranks, but %s sees %d: use that library's own mpirun, or srun --mpi=pmi2 for MPICH and --mpi=pmix for Open MPI",
			launched, a.version, world.size)
	}
	return world, nil
}

func (s *session) initialise() (*Comm, error) {
	var provided int32
	if err := s.check("Init_thread", s.initThread.Call(0, 0, threadFunneled, uintptr(unsafe.Pointer(&provided)))); err != nil {
		return nil, err
	}
	if provided < threadFunneled {
		return nil, fmt.Errorf("%s does not allow a process to have threads: use a build with MPI_THREAD_FUNNELED", s.version)
	}
	s.running = true
	return s.comm(s.world)
}

// progress lets the library finish what outlives a request, such as a buffered
// send or an acknowledgement. MPI does not tell whether anything moved.
func (s *session) progress() bool {
	if s.running {
		var found int32
		var status status
		s.iprobe.Call(0, 0, s.world, uintptr(unsafe.Pointer(&found)), uintptr(unsafe.Pointer(&status)))
	}
	return false
}
