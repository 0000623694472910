package cpu

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"baton/internal/device/cpu/kernel"
)

// passed has the kernel sets whose self-check has succeeded. It takes milliseconds, and a worker opens more than one device.
var passed sync.Map

func checkOnce(set *kernel.Set) error {
	if _, ok := passed.Load(set); ok {
		return nil
	}
	err := set.Check()
	if err == nil {
		passed.Store(set, true)
	}
	return err
}

func chooseKernels(sets []*kernel.Set, name string, check func(*kernel.Set) error, log *slog.Logger) (*kernel.Set, error) {
	if name == "" || name == "auto" {
		for _, set := range sets {
			err := check(set)
			if err == nil {
				return set, nil
			}
			log.Warn("kernel set failed its self-check, so the next is used", "kernels", set.Name, "error", err)
		}
		return nil, errors.New("every kernel set failed its self-check: this CPU computes wrongly")
	}
	names := setNames(sets)
	choices := "choose from auto, " + strings.Join(names, ", ")
	index := slices.Index(names, name)
	if index < 0 {
		return nil, fmt.Errorf("kernel set %q is not one that this CPU supports: %s", name, choices)
	}
	if err := check(sets[index]); err != nil {
		return nil, fmt.Errorf("kernel set %q failed its self-check (%w): %s", name, err, choices)
	}
	return sets[index], nil
}
