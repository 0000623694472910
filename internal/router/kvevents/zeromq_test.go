//go:build integration

package kvevents

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"

	"baton/internal/testproc"
)

// bookkeeper is a Handler that keeps books.
type bookkeeper struct {
	mu     sync.Mutex
	books  *books
	faults []Fault
}

func (k *bookkeeper) locked(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
}

func (k *bookkeeper) Reached(error)       {}
func (k *bookkeeper) Reset(bool)          { k.locked(func() { k.books = newBooks(0) }) }
func (k *bookkeeper) Take(events []Event) { k.locked(func() { k.books.apply(events) }) }
func (k *bookkeeper) Note(fault Fault, _ error) {
	k.locked(func() { k.faults = append(k.faults, fault) })
}

// await waits until the prompts of tools/kv_publisher.py have so many tokens cached, after exactly these faults.
func (k *bookkeeper) await(t *testing.T, cached map[int32]int, faults ...Fault) {
	t.Helper()
	testproc.Until(t, fmt.Sprint("prompts ", cached, " after faults ", faults), func() (reached bool) {
		k.locked(func() {
			reached = slices.Equal(k.faults, faults)
			for number, want := range cached {
				ids := make([]int32, 64)
				for i := range ids {
					ids[i] = number*64 + int32(i)
				}
				reached = reached && k.books.cached(ids, "", "salt") == want
			}
		})
		return reached
	})
}

// startPublisher returns a function that has it obey a line.
func startPublisher(t *testing.T, style string) (Publisher, func(line string)) {
	cmd := exec.Command(os.Getenv("BATON_TEST_PYTHON"), "-B", "../../../tools/kv_publisher.py", style)
	cmd.Stderr = t.Output()
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatalf("BATON_TEST_PYTHON must name Python, as make integration has it: %v", err)
	}
	t.Cleanup(func() { _, _ = input.Close(), cmd.Wait() })
	p, replies := Publisher{Dial: new(net.Dialer).DialContext}, bufio.NewReader(output)
	if _, err := fmt.Fscanln(replies, &p.Events, &p.Replay); err != nil {
		t.Fatal(err)
	}
	return p, func(line string) {
		t.Helper()
		_, _ = fmt.Fprintln(input, line) // or else there is no reply
		if _, err := replies.ReadString('\n'); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
	}
}

func TestIntegrationEventsFromZeroMQAndMsgspec(t *testing.T) {
	for _, style := range []string{"vllm", "vllm-array", "sglang", "sglang-array"} {
		t.Run(style, func(t *testing.T) {
			t.Parallel()
			p, tell := startPublisher(t, style)
			tell("store 0 3000") // more than the socket for replay will queue
			k := &bookkeeper{books: newBooks(0)}
			ctx, cancel := context.WithCancel(t.Context())
			var following sync.WaitGroup
			following.Go(func() { Follow(ctx, p, k) })
			defer following.Wait()
			defer cancel()
			tell("subscriber")
			k.await(t, map[int32]int{0: 64, 1500: 64, 2999: 64})

			tell("halve 0 1")
			k.await(t, map[int32]int{0: 32})
			tell("lose")
			tell("halve 1 3")
			k.await(t, map[int32]int{1: 32, 2: 32, 3: 64}, FilledGap)
			tell("garble")
			tell("store 3000 3001")
			k.await(t, map[int32]int{3: 0, 3000: 64}, FilledGap, Undecodable)
			tell("restart")
			tell("store 7 8")
			k.await(t, map[int32]int{3000: 0, 7: 64}, FilledGap, Undecodable, Restart)
			tell("subscriber")
			tell("clear")
			k.await(t, map[int32]int{7: 0}, FilledGap, Undecodable, Restart)
		})
	}
}
