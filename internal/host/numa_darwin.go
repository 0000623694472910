package host

import (
	"errors"
	"os"
)

func numaNodes() [][]int { return nil }

func confine([]int) error { return errors.ErrUnsupported }

func identity() (machine, network string) {
	machine, _ = os.Hostname()
	return machine, machine
}
