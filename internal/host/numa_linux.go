package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

func numaNodes() [][]int { return readNodes(os.DirFS("/")) }

func readNodes(root fs.FS) (nodes [][]int) {
	online, _ := ParseCPUList(readText(root, "sys/devices/system/node/online"))
	for _, node := range online {
		if cpus, err := ParseCPUList(readText(root, fmt.Sprintf("sys/devices/system/node/node%d/cpulist", node))); err == nil {
			nodes = append(nodes, cpus)
		}
	}
	return nodes
}

func confine(cpus []int) error {
	var allowed, mask unix.CPUSet
	if err := unix.SchedGetaffinity(os.Getpid(), &allowed); err != nil {
		return err
	}
	for _, cpu := range cpus {
		if allowed.IsSet(cpu) {
			mask.Set(cpu)
		}
	}
	return setAffinity(&mask)
}

func setAffinity(mask *unix.CPUSet) error {
	// A new thread inherits its maker's mask, so go on until none has appeared meanwhile.
	done := map[string]bool{}
	for before := -1; before < len(done); {
		before = len(done)
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return err
		}
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			if err := unix.SchedSetaffinity(id, mask); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
			done[thread.Name()] = true
		}
	}
	return nil
}

func identity() (machine, network string) {
	if machine = readText(os.DirFS("/"), "proc/sys/kernel/random/boot_id"); machine == "" {
		machine, _ = os.Hostname()
	}
	namespace, _ := os.Readlink("/proc/self/ns/net")
	return machine, machine + namespace
}
