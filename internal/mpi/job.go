package mpi

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"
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
// ranks. It waits until every rank has called it. With no launcher, this process is a job of one.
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
	if err == nil {
		err = world.barrier(ctx)
	}
	if err != nil {
		return err
	}
	unlinkSharedFiles()
	job.Lock()
	defer job.Unlock()
	job.worker = ranks
	return nil
}

// Leave waits for all ranks to call it, and ends MPI. A launcher takes a rank
// that exits without it for a crash, and kills the rest; so call it after a
// clean stop only. The process must then exit. It does nothing in one that never joined.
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
	// All ranks have stopped, so nothing is lost if this hangs, as MPICH 4.0 can over TCP.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_ = world.thread.Stop(ctx, func() {
		world.finalize.Call()
		// MPICH 5 takes leave of its launcher only in an exit handler, which Go's exit does not run.
		if world.runExitHandlers != 0 {
			world.runExitHandlers.Call(0)
		}
	})
	return nil
}

// A session is the library and its thread.
type session struct {
	*abi
	thread *native.Thread
	id     string

	// Only the thread uses the rest.
	running bool
	post
}

func join(ctx context.Context) (*Comm, error) {
	a, err := loadABI()
	if err != nil {
		return nil, err
	}
	s := &session{abi: a, post: post{listening: map[int]bool{}}}
	s.thread = native.NewThread(s.progress)
	var world *Comm
	if err := s.thread.Do(ctx, func() (err error) { world, err = s.initialise(); return err }); err != nil {
		return nil, fmt.Errorf("join the MPI job: %w", err)
	}
	if launched := LaunchedSize(); launched > 0 && world.size != launched {
		return nil, fmt.Errorf("the launcher started %d ranks, but %s sees %d: use that library's own mpirun, or srun --mpi=pmi2 for MPICH and --mpi=pmix for Open MPI",
			launched, a.version, world.size)
	}
	ids, err := world.AllGather(ctx, []byte(rand.Text()))
	if err != nil {
		return nil, fmt.Errorf("join the MPI job: %w", err)
	}
	s.id = string(ids[0])
	unlinkSharedFiles()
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
