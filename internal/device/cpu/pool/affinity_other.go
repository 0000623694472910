//go:build !linux

package pool

import "runtime"

func checkCores([]int) error { return nil }

func pinThread(int) error { return nil }

type pinnedCaller struct{}

func (*pinnedCaller) pin(int) {}

func (*pinnedCaller) release() {}

func yieldCore() { runtime.Gosched() }
