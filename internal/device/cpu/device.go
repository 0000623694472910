// Package cpu implements device.Device on the processor. It owns the memory and
// cuts each operation into tasks; package kernel does the arithmetic, and
// package pool runs the tasks.
package cpu

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
	"baton/internal/device/cpu/pool"
	"baton/internal/host"
)

// maxThreads is above any machine's cores, and catches a mistyped number.
const maxThreads = 1024

// Options configures a Device. The zero value picks what is best for the machine.
type Options struct {
	// Threads is the number of compute threads. 0 means one for each of Cores
	// or, without those, for each physical core that the process may use.
	Threads int
	// Kernels is one of KernelSets. "" and "auto" mean the best that works.
	Kernels string
	// Cores pins the compute threads. The goroutine that calls MatMul is one of
	// them, and is locked to its thread from then on.
	Cores []int
	// Log gets warnings. nil means slog's default.
	Log *slog.Logger
}

// Device is the CPU. See device.Device for its methods' contracts.
type Device struct {
	kernels *kernel.Set
	pool    *pool.Pool
	memory  memory

	// Handle h is at index h-1 of the list for its kind.
	floats   [][]float32 // tensors and vectors
	matrices []*matrix
	stacks   []stack
	routers  []*router
	ropes    []*rope
	caches   atomic.Pointer[[]*cache] // ReadKV and WriteKV look here at any time

	// The running operation is kept here, so that starting one allocates nothing.
	matMul    matMulJob
	rows      rowJob
	store     storeJob
	attention attentionJob
	sampling  sampleJob

	readBuffers [][]byte // by thread, for loading
}

var _ device.Device = (*Device)(nil)

// KernelSets names the kernel sets that this CPU supports, best first and
// "portable" last.
func KernelSets() []string { return setNames(kernel.Supported()) }

func setNames(sets []*kernel.Set) []string {
	var names []string
	for _, set := range sets {
		names = append(names, set.Name)
	}
	return names
}

// New checks the kernels and starts the compute threads.
func New(options Options) (*Device, error) {
	log := cmp.Or(options.Log, slog.Default())
	if options.Threads < 0 || options.Threads > maxThreads {
		return nil, fmt.Errorf("threads is %d: use 1 to %d, or 0 for every core", options.Threads, maxThreads)
	}
	kernels, err := chooseKernels(kernel.Supported(), options.Kernels, checkOnce, log)
	if err != nil {
		return nil, err
	}
	threads := cmp.Or(options.Threads, len(options.Cores), host.Parallelism())
	cores := slices.Clone(options.Cores)
	if len(cores) > 0 && !host.CanPin {
		log.Warn("this system cannot pin threads, so they may run on any core", "cores", cores)
		cores = nil
	}
	d := &Device{kernels: kernels, readBuffers: make([][]byte, threads)}
	if d.pool, err = pool.New(threads, cores); err != nil {
		return nil, err
	}
	d.caches.Store(new([]*cache))
	d.matMul = newMatMulJob(kernels, threads)
	d.rows = rowJob{kernels: kernels}
	d.attention = attentionJob{kernels: kernels, threads: make([]attender, threads)}
	d.sampling = sampleJob{kernels: kernels, threads: make([]sampler, threads)}
	return d, nil
}

// Info implements device.Device.
func (d *Device) Info() device.Info {
	return device.Info{
		Kernels:  d.kernels.Name,
		Numerics: kernel.Numerics,
		Layout:   d.kernels.Layout(),
		Tuned:    d.kernels != kernel.Portable,
		Threads:  d.pool.Threads(),
	}
}

// Close implements device.Device. No ReadKV or WriteKV may still be running. A
// second call does nothing.
func (d *Device) Close() error {
	d.pool.Close()
	// A handle used from now on panics, instead of touching unmapped memory.
	d.floats, d.matrices, d.stacks, d.routers, d.ropes = nil, nil, nil, nil, nil
	d.caches.Store(new([]*cache))
	return d.memory.free()
}

// require panics, since a shape that does not fit is the caller's bug.
func require(ok bool, what string) {
	if !ok {
		panic("cpu: " + what)
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(a, multiple int) int { return ceilDiv(a, multiple) * multiple }

// resize returns a slice of the given length and undefined contents. It
// allocates only when the length is a record, and then with room to grow.
func resize[T any](s []T, length int) []T {
	if length > cap(s) {
		return make([]T, length, length+length/2)
	}
	return s[:length]
}
