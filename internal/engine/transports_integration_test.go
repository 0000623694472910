//go:build integration

package engine

import "testing"

func TestFailureCasesOnUCX(t *testing.T) { carrier{"UCX", "ucx"}.run(t) }

func TestFailureCasesOnNIXL(t *testing.T) { carrier{"NIXL", "nixl"}.run(t) }
