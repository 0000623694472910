//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// cores says where the router runs, and where this program does.
type cores struct{ router, load []int }

// divideCores moves this program to its share.
func divideCores(shared bool) (cores, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return cores{}, fmt.Errorf("list the cores: %w", err)
	}
	var all []int
	for core := 0; len(all) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			all = append(all, core)
		}
	}
	if shared {
		return cores{all, all}, nil
	}
	if len(all) < 2 {
		return cores{}, errors.New("the router and the load need a core each: or give -shared_cores")
	}
	c := cores{router: all[len(all)-len(all)/2:], load: all[:len(all)-len(all)/2]}
	runtime.GOMAXPROCS(len(c.load))
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name()) // the kernel lists only numbers
		err = errors.Join(err, confine(id, c.load))
	}
	return c, err
}

func confine(thread int, to []int) error {
	var set unix.CPUSet
	for _, core := range to {
		set.Set(core)
	}
	return unix.SchedSetaffinity(thread, &set)
}

// process is a router that is running.
type process struct {
	cmd    *exec.Cmd
	log    bytes.Buffer // not to be read until it has exited
	exited chan struct{}
}

func startProcess(cmd *exec.Cmd, on cores) (*process, error) {
	p := &process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = &p.log, &p.log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// A child inherits the cores of the thread that starts it, and sizes its own pool of threads by them.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := confine(0, on.router); err != nil {
		return nil, err
	}
	if err := errors.Join(cmd.Start(), confine(0, on.load)); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // it ends by stop, or else fails its requests
	}()
	return p, nil
}

// stop returns the end of the log.
func (p *process) stop() []byte {
	_ = p.cmd.Process.Kill() // fails only if it has exited
	<-p.exited
	log := p.log.Bytes()
	return log[max(0, len(log)-2000):]
}

// cpu is the time that all its threads have run, in user and kernel mode.
func (p *process) cpu() (time.Duration, error) {
	const schedulerClock = 2 // as clock_getcpuclockid encodes it
	var now unix.Timespec
	err := unix.ClockGettime(int32(^p.cmd.Process.Pid<<3|schedulerClock), &now)
	return time.Duration(now.Nano()), err
}

var peakResident = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakMegabytes is the most memory that it has had resident.
func (p *process) peakMegabytes() (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	match := peakResident.FindSubmatch(status)
	if match == nil {
		return 0, errors.Join(errors.New("the router has exited"), err)
	}
	kibibytes, err := strconv.ParseFloat(string(match[1]), 64)
	return kibibytes * 1024 / 1e6, err
}

func freePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), listener.Close()
}
