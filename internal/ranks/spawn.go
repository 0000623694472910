package ranks

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// Command is the hidden command that a child runs. Its arguments are its rank and the number of ranks.
const Command = "rank"

const (
	// parentFD is a child's socket to rank 0.
	parentFD = 3
	// exitGrace is how long a child may take to end by itself.
	exitGrace = 2 * time.Second
)

// Children is ranks 1 and up as processes that rank 0 has started, and rank 0's Meeting with them.
type Children struct {
	star
	processes []*os.Process
	running   sync.WaitGroup
}

// Spawn runs this program again for each rank but 0, with input on standard input.
func Spawn(size int, input []byte) (*Children, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("start the other ranks: %w", err)
	}
	c := &Children{star: star{conns: make([]net.Conn, size), lost: lostEarly}}
	for rank := 1; rank < size; rank++ {
		cmd := exec.Command(program, Command, strconv.Itoa(rank), strconv.Itoa(size))
		cmd.Args[0] = "baton" // under another name the program takes other commands
		cmd.Stdin, cmd.Stderr, cmd.SysProcAttr = bytes.NewReader(input), os.Stderr, endWithParent()
		if c.conns[rank], err = c.start(cmd); err != nil {
			c.Close()
			return nil, fmt.Errorf("start rank %d: %w", rank, err)
		}
	}
	return c, nil
}

func lostEarly(rank int, cause error) error {
	return fmt.Errorf("rank %d ended before the ranks had joined (%w)", rank, cause)
}

func (c *Children) start(cmd *exec.Cmd) (net.Conn, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer func() { _, _ = ours.Close(), theirs.Close() }()
	cmd.ExtraFiles = []*os.File{theirs}
	started := make(chan error)
	c.running.Go(func() {
		runtime.LockOSThread() // the system ends a child with the thread that started it
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait() // its links have told of its end already
		}
	})
	if err := <-started; err != nil {
		return nil, err
	}
	c.processes = append(c.processes, cmd.Process)
	return net.FileConn(ours)
}

func socketPair() (ours, theirs *os.File, err error) {
	syscall.ForkLock.RLock() // so that no other child inherits them
	defer syscall.ForkLock.RUnlock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(pair[0])
	syscall.CloseOnExec(pair[1])
	return os.NewFile(uintptr(pair[0]), "rank"), os.NewFile(uintptr(pair[1]), "rank"), nil
}

// Close returns when every child is gone. Close their World first, so that they end by themselves.
func (c *Children) Close() {
	c.close()
	kill := time.AfterFunc(exitGrace, func() {
		for _, process := range c.processes {
			_ = process.Kill() // fails for those that have ended
		}
	})
	defer kill.Stop()
	c.running.Wait()
}

// Parent returns a child's Meeting, given the arguments of its Command.
func Parent(args []string) (Meeting, error) {
	byHand := errors.New("only a worker runs this command, for its own ranks: use baton serve with --tp_size or --pp_size")
	if len(args) != 2 {
		return nil, byHand
	}
	rank, _ := strconv.Atoi(args[0])
	size, _ := strconv.ParseInt(args[1], 10, 16)
	if rank < 1 || rank >= int(size) {
		return nil, byHand
	}
	if _, err := syscall.Getsockname(parentFD); err != nil {
		return nil, byHand
	}
	inherited := os.NewFile(parentFD, "rank 0")
	defer func() { _ = inherited.Close() }()
	s := &star{rank: rank, conns: make([]net.Conn, size), lost: lostEarly}
	var err error
	s.conns[0], err = net.FileConn(inherited)
	return s, err
}
