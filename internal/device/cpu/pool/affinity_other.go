//go:build !linux

package pool

import "runtime"

// CanPin says whether this system can pin threads to cores.
const CanPin = false

// DefaultThreads is one thread for each CPU.
func DefaultThreads() int { return runtime.NumCPU() }

func checkCores([]int) error { return nil }

func pinThread(int) error { return nil }

type pinnedCaller struct{}

func (*pinnedCaller) pin(int) {}

func (*pinnedCaller) release() {}

func yieldCore() { runtime.Gosched() }
