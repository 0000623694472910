package ranks

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"baton/internal/device"
	"baton/internal/device/cpu"
	"baton/internal/model"
	"baton/internal/ranks/rankstest"
)

func TestMain(m *testing.M) {
	ownIPs = func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil }
	goleak.VerifyTestMain(m)
}

// onEach runs f for every rank at once.
func onEach(size int, f func(rank int)) {
	var all sync.WaitGroup
	for rank := range size {
		all.Go(func() { f(rank) })
	}
	all.Wait()
}

// joinAll deals the ranks in turn to that many pretended hosts, between which they use TCP.
func joinAll(t *testing.T, layout model.Layout, hosts int, wrap ...func(Meeting) Meeting) []*World {
	t.Helper()
	worlds, meetings := make([]*World, layout.Ranks()), rankstest.Meetings(layout.Ranks())
	onEach(len(worlds), func(rank int) {
		var meeting Meeting = meetings[rank]
		for _, w := range wrap {
			meeting = w(meeting)
		}
		var err error
		if worlds[rank], err = join(t.Context(), meeting, layout, card{Network: fmt.Sprint(rank % hosts)}); err != nil {
			t.Error(err)
			return
		}
		t.Cleanup(worlds[rank].Close)
	})
	if t.Failed() {
		t.FailNow()
	}
	return worlds
}

// canvas is a tensor in which every value tells where it belongs.
type canvas struct {
	dev *cpu.Device
	device.Tensor
}

func newCanvas(t *testing.T, rows, cols int) canvas {
	dev, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		panic(err)
	}
	t.Cleanup(func() { _ = dev.Close() })
	tensor, err := dev.NewTensor(rows, cols)
	if err != nil {
		panic(err)
	}
	return canvas{dev, tensor}
}

func (c canvas) paint(rows, from, to int) {
	for row := range rows {
		values := c.dev.Row(c.Tensor, row)
		clear(values)
		for col := from; col < to; col++ {
			values[col] = float32(1 + row*c.Cols + col)
		}
	}
}

func (c canvas) complete(rows int) bool {
	for row := range rows {
		for col, value := range c.dev.Row(c.Tensor, row) {
			if value != float32(1+row*c.Cols+col) {
				return false
			}
		}
	}
	return true
}

// The largest parts are several times what a link holds, and the parts differ in size.
func TestActivationsCrossSharedMemoryAndSockets(t *testing.T) {
	const mostRows = 300
	layout, edges := model.Layout{Tensor: 3, Pipeline: 2}, []int{0, 1, 700, 1000}
	for _, hosts := range []int{1, 2, 6} {
		worlds := joinAll(t, layout, hosts)
		onEach(len(worlds), func(rank int) {
			c := newCanvas(t, mostRows, edges[3])
			peers := worlds[rank].Peers(c.dev, rank == 0)
			stage, index := layout.Locate(rank)
			for _, rows := range []int{1, 0, mostRows, 2} {
				x := c.RowRange(0, rows)
				parts := []device.Tensor{x.ColRange(edges[0], edges[1]), x.ColRange(edges[1], edges[2]), x.ColRange(edges[2], edges[3])}
				if c.paint(rows, edges[index], edges[index+1]); stage == 0 {
					peers.Gather(parts)
					peers.Send(x)
				} else {
					peers.Receive(x)
				}
				passed := c.complete(rows)
				c.paint(rows, edges[index], edges[index+1])
				if peers.Collect(parts); !passed || index == 0 && !c.complete(rows) {
					t.Errorf("on %d hosts, rank %d lacks some of %d rows", hosts, rank, rows)
				}
			}
		})
	}
}

func TestAFailureEndsEveryRankWithOneCause(t *testing.T) {
	for _, hosts := range []int{1, 4} {
		worlds := joinAll(t, model.Layout{Tensor: 4, Pipeline: 1}, hosts)
		onEach(len(worlds), func(rank int) {
			if rank == 2 {
				_ = worlds[rank].Fail(errors.New("its disk is full"))
			} else {
				c := newCanvas(t, 1, 1)
				worlds[rank].Peers(c.dev, false).Gather([]device.Tensor{c.Tensor, c.Tensor, c.Tensor, c.Tensor})
			}
			if cause := fmt.Sprint(context.Cause(worlds[rank].Context())); !strings.HasPrefix(cause, "rank 2 (pid") || !strings.HasSuffix(cause, "disk is full") {
				t.Errorf("rank %d ended with: %s", rank, cause)
			}
		})
	}
}

func TestACancelledCallWaitsForItsHandlerAndDelaysNoOther(t *testing.T) {
	worlds := joinAll(t, model.Layout{Tensor: 1, Pipeline: 2}, 1)
	began, progressed := make(chan struct{}), make(chan struct{})
	worlds[0].OnProgress(sync.OnceFunc(func() { close(progressed) }))
	worlds[1].Handle(func(ctx context.Context, request []byte) []byte {
		if string(request) == "slow" {
			close(began)
			<-ctx.Done()
		}
		return append(request, '!')
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	call := func(ctx context.Context, request string) {
		if answer, err := worlds[0].Call(ctx, 1, []byte(request)); string(answer) != request+"!" {
			t.Errorf("got %q, %v", answer, err)
		}
	}
	var slow sync.WaitGroup
	slow.Go(func() { call(ctx, "slow") })
	<-began
	call(t.Context(), "quick")
	cancel()
	slow.Wait()

	worlds[1].ReportProgress()()
	<-progressed
}

// intruding calls at a rank's doors as soon as they are open: once in silence, and once with a wrong secret.
type intruding struct {
	Meeting
	t *testing.T
}

func (m intruding) AllGather(ctx context.Context, mine []byte) ([][]byte, error) {
	var at doors
	if json.Unmarshal(mine, &at) == nil && len(at.TCP) > 0 {
		for network, address := range map[string]string{"unix": at.Unix, "tcp": at.TCP[0]} {
			for _, silent := range []bool{true, false} {
				conn, err := net.Dial(network, address)
				if err != nil {
					return nil, err
				}
				m.t.Cleanup(func() { _ = conn.Close() })
				if !silent { // the hello of rank 1, and zeros for a proof
					_, _ = conn.Write(append([]byte{1}, make([]byte, helloBytes+32-1)...))
				}
			}
		}
	}
	return m.Meeting.AllGather(ctx, mine)
}

func TestStrangersNeitherJoinNorDelayTheRanks(t *testing.T) {
	worlds := joinAll(t, model.Layout{Tensor: 2, Pipeline: 1}, 2, func(m Meeting) Meeting { return intruding{m, t} })
	worlds[1].Handle(func(context.Context, []byte) []byte { return []byte("rank 1") })
	if answer, err := worlds[0].Call(t.Context(), 1, nil); string(answer) != "rank 1" {
		t.Errorf("got %q, %v", answer, err)
	}
}

func TestARankDoesNotTrustAnotherProgramAtItsPeersAddress(t *testing.T) {
	ours, theirs := net.Pipe()
	onEach(2, func(side int) {
		if side == 0 {
			_, _ = admit(t.Context(), theirs, "another worker's", 0)
		} else if err := errors.Join(introduce(t.Context(), ours, "ours", 1, wire{}), ours.Close()); !errors.Is(err, errStranger) {
			t.Errorf("got %v", err)
		}
	})
}

func TestRanksWithDifferentLayoutsAreRefused(t *testing.T) {
	meetings := rankstest.Meetings(2)
	onEach(2, func(rank int) {
		if _, err := Join(t.Context(), meetings[rank], model.Layout{Tensor: 1 + rank, Pipeline: 2 - rank}); !strings.Contains(fmt.Sprint(err), "same program and options") {
			t.Errorf("rank %d: %v", rank, err)
		}
	})
}
