//go:build integration

package backend

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"baton/internal/config"
	"baton/internal/mpi"
	"baton/internal/transfer"
)

// With these set, the test binary is a puppet: a process whose transport a test drives.
const (
	socketVariable  = "BATON_TEST_PUPPET_SOCKET"
	backendVariable = "BATON_TEST_PUPPET_BACKEND"
)

const (
	regionSize = 1 << 20
	patience   = time.Minute
)

func TestMain(m *testing.M) {
	if socket := os.Getenv(socketVariable); socket == "" {
		m.Run()
	} else if err := obey(socket); err != nil {
		fmt.Fprintln(os.Stderr, "puppet:", err)
		os.Exit(1)
	}
}

func obey(socket string) error {
	opened, err := Open(os.Getenv(backendVariable))
	if err != nil {
		return err
	}
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return err
	}
	if err := rpc.Register(&Puppet{transport: opened.Transport}); err != nil {
		return err
	}
	rpc.ServeConn(conn)
	if err := opened.Transport.Close(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return mpi.Leave(ctx)
}

// Puppet is exported for net/rpc, as are its arguments.
type Puppet struct {
	transport transfer.Transport
	channels  [64]transfer.Channel
}

type Order struct {
	Channel int
	End     transfer.End
	Peer    []byte
	Seed    byte
	Spans   []transfer.Span
	Timeout time.Duration
}

type Answer struct {
	Descriptor []byte
	Checksum   uint32
	PID        int
	CPU        time.Duration
}

func (p *Puppet) Open(o Order, a *Answer) (err error) {
	if p.channels[o.Channel], err = p.transport.Open(o.End, regionSize); err == nil {
		a.Descriptor = p.channels[o.Channel].Descriptor()
	}
	return err
}

func (p *Puppet) Connect(o Order, _ *Answer) error {
	return p.channels[o.Channel].Connect(context.Background(), o.Peer)
}

func (p *Puppet) Fill(o Order, _ *Answer) error {
	_, err := rand.NewChaCha8([32]byte{o.Seed}).Read(p.channels[o.Channel].Region())
	return err
}

func (p *Puppet) Sum(o Order, a *Answer) error {
	for _, s := range o.Spans {
		a.Checksum = crc32.Update(a.Checksum, crc32.IEEETable, p.channels[o.Channel].Region()[s.Offset:][:s.Length])
	}
	return nil
}

func (p *Puppet) Send(o Order, _ *Answer) error {
	ctx, cancel := context.WithTimeout(context.Background(), o.Timeout)
	defer cancel()
	return p.channels[o.Channel].Send(ctx, o.Spans)
}

func (p *Puppet) Receive(o Order, _ *Answer) error {
	ctx, cancel := context.WithTimeout(context.Background(), o.Timeout)
	defer cancel()
	return p.channels[o.Channel].Receive(ctx, o.Spans)
}

func (p *Puppet) Close(o Order, _ *Answer) error { return p.channels[o.Channel].Close() }

func (*Puppet) Describe(_ Order, a *Answer) error {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	a.PID, a.CPU = os.Getpid(), time.Duration(usage.Utime.Nano()+usage.Stime.Nano())
	return err
}

// Fault panics in Go unless a library has taken the signal.
func (*Puppet) Fault(Order, *Answer) (err error) {
	defer func() {
		if recover() != nil {
			err = nil
		}
	}()
	var nowhere *Answer
	return fmt.Errorf("read %d through a nil pointer", nowhere.PID)
}

// puppet is a test's end of one.
type puppet struct {
	t      *testing.T
	client *rpc.Client
	pid    int
}

// startPuppets starts n processes with a backend, as one job if that is MPI.
func startPuppets(t *testing.T, backend string, n int) []puppet {
	t.Helper()
	dir, err := os.MkdirTemp("", "puppet") // a test's own folder has too long a name for a socket
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, "socket")})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	commands := slices.Repeat([][]string{{os.Args[0]}}, n)
	if backend == config.BackendMPI {
		commands = [][]string{{"mpirun", "-n", fmt.Sprint(n), os.Args[0]}}
	}
	for _, command := range commands {
		cmd := exec.Command(command[0], command[1:]...)
		cmd.Env = append(os.Environ(), socketVariable+"="+listener.Addr().String(), backendVariable+"="+backend)
		cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { expectCleanExit(t, cmd) })
	}
	puppets := make([]puppet, n)
	for i := range puppets {
		_ = listener.SetDeadline(time.Now().Add(patience)) // Accept would say what is wrong
		conn, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		p := &puppets[i]
		*p = puppet{t: t, client: rpc.NewClient(conn)}
		p.pid = p.must("Describe", Order{}).PID
		t.Cleanup(func() {
			_ = syscall.Kill(p.pid, syscall.SIGCONT) // its process is not reaped yet, so the id is still its
			_ = p.client.Close()
		})
	}
	return puppets
}

// expectCleanExit allows for a process that the test killed.
func expectCleanExit(t *testing.T, cmd *exec.Cmd) {
	overdue := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
	err := cmd.Wait()
	if !overdue.Stop() || err != nil && cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		t.Errorf("%s ended with %v", cmd, err)
	}
}

func (p puppet) begin(method string, o Order) *rpc.Call {
	if o.Timeout == 0 {
		o.Timeout = patience
	}
	return p.client.Go("Puppet."+method, o, new(Answer), nil)
}

func (p puppet) finish(call *rpc.Call) error {
	p.t.Helper()
	select {
	case <-call.Done:
	case <-time.After(2 * patience):
		p.t.Fatalf("%s hangs", call.ServiceMethod)
	}
	return call.Error
}

func (p puppet) try(method string, o Order) error {
	p.t.Helper()
	return p.finish(p.begin(method, o))
}

func (p puppet) must(method string, o Order) *Answer {
	p.t.Helper()
	call := p.begin(method, o)
	if err := p.finish(call); err != nil {
		p.t.Fatalf("%s: %v", method, err)
	}
	return call.Reply.(*Answer)
}

func (p puppet) signal(signal syscall.Signal) {
	p.t.Helper()
	if err := syscall.Kill(p.pid, signal); err != nil {
		p.t.Fatal(err)
	}
}
