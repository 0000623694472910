//go:build linux

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const requestTimeout = 30 * time.Second

// load sends a workload to one address, and checks every answer.
type load struct {
	trial   trial
	address string
	words   [][]byte
	serial  atomic.Int64

	mu        sync.Mutex
	idle      []*connection
	latencies []time.Duration
}

type connection struct {
	*net.TCPConn
	from   *bufio.Reader
	answer bytes.Buffer
}

func newLoad(t trial, address string) *load {
	l := &load{trial: t, address: address}
	for i := range t.workload.events {
		l.words = append(l.words, []byte(word(i)))
	}
	return l
}

func (l *load) connect() (*connection, error) {
	l.mu.Lock()
	if last := len(l.idle) - 1; last >= 0 {
		defer l.mu.Unlock()
		c := l.idle[last]
		l.idle = l.idle[:last]
		return c, nil
	}
	l.mu.Unlock()
	conn, err := net.Dial("tcp", l.address)
	if err != nil {
		return nil, err
	}
	return &connection{TCPConn: conn.(*net.TCPConn), from: bufio.NewReader(conn)}, nil
}

// acknowledgeAtOnce spares a router that leaves Nagle's algorithm on from waiting 40 ms in each answer.
func (c *connection) acknowledgeAtOnce() (err error) {
	raw, rawErr := c.SyscallConn()
	if rawErr == nil {
		rawErr = raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) })
	}
	return cmp.Or(rawErr, err)
}

func (l *load) close() {
	for _, c := range l.idle {
		_ = c.Close() // every answer has been read
	}
	l.idle = nil
}

// send times a request from when it was due, so that a late sender cannot hide a slow router.
func (l *load) send(due time.Time) error {
	c, err := l.connect()
	if err != nil {
		return err
	}
	if err := l.exchange(c); err != nil {
		_ = c.Close() // it has failed already
		return err
	}
	took := time.Since(due)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.idle, l.latencies = append(l.idle, c), append(l.latencies, took)
	return nil
}

func (l *load) exchange(c *connection) error {
	w, length := l.trial.workload, 0
	body := w.body(l.trial.text, int(l.serial.Add(1)-1))
	for _, piece := range body {
		length += len(piece)
	}
	head := fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n", w.path(), l.address, length)
	_ = c.SetDeadline(time.Now().Add(requestTimeout)) // on failure, so will the write
	request := append(net.Buffers{head}, body...)
	if _, err := request.WriteTo(c.TCPConn); err != nil {
		return err
	}
	if err := c.acknowledgeAtOnce(); err != nil {
		return err
	}
	response, err := http.ReadResponse(c.from, nil)
	if err != nil {
		return err
	}
	c.answer.Reset()
	if _, err := c.answer.ReadFrom(response.Body); err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK || !isWhole(c.answer.Bytes(), l.words) {
		return fmt.Errorf("an answer is not whole: %s: %.300q", response.Status, c.answer.Bytes())
	}
	return nil
}

// isWhole reports whether a stream is an event for each word, in order, and then [DONE].
func isWhole(stream []byte, words [][]byte) bool {
	for _, word := range words {
		var event []byte
		event, stream, _ = bytes.Cut(stream, []byte("\n\n"))
		if !bytes.HasPrefix(event, []byte("data: {")) || !bytes.HasSuffix(event, []byte("}")) || !bytes.Contains(event, word) {
			return false
		}
	}
	return string(stream) == "data: [DONE]\n\n"
}

// flatOut has each of some clients send its next request as soon as it has an answer.
func (l *load) flatOut(ctx context.Context, clients int, duration time.Duration, most int) error {
	group, ctx := errgroup.WithContext(ctx)
	end, sent := time.Now().Add(duration), new(atomic.Int64)
	for range clients {
		group.Go(func() (err error) {
			for err == nil && ctx.Err() == nil && time.Now().Before(end) && (most == 0 || sent.Add(1) <= int64(most)) {
				err = l.send(time.Now())
			}
			return err
		})
	}
	return group.Wait()
}

// atRate sends requests as a Poisson process, whatever becomes of the earlier ones.
func (l *load) atRate(ctx context.Context, rate float64, requests int) error {
	alarm, err := newAlarm()
	if err != nil {
		return err
	}
	defer func() { _ = alarm.Close() }() // it was only read
	group, ctx := errgroup.WithContext(ctx)
	next, random := time.Now(), rand.New(rand.NewPCG(3, 4))
	for sent := 0; sent < requests && ctx.Err() == nil && err == nil; sent++ {
		next = next.Add(time.Duration(random.ExpFloat64() / rate * float64(time.Second)))
		due := next
		err = alarm.sleepUntil(due)
		group.Go(func() error { return l.send(due) })
	}
	if failure := group.Wait(); failure != nil {
		return failure
	}
	return err
}

// take returns the times of the requests since it was last called, shortest first.
func (l *load) take() []time.Duration {
	taken := l.latencies
	l.latencies = nil
	slices.Sort(taken)
	return taken
}

// alarm is a timerfd. Go's own timers wake an idle process only each millisecond, and so would send requests in bursts.
type alarm struct {
	*os.File
	fd int
}

func newAlarm() (alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return alarm{}, fmt.Errorf("make a timer: %w", err)
	}
	return alarm{os.NewFile(uintptr(fd), "timer"), fd}, nil
}

func (a alarm) sleepUntil(due time.Time) error {
	wait := time.Until(due)
	if wait <= 0 {
		return nil
	}
	if err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil); err != nil {
		return fmt.Errorf("set a timer: %w", err)
	}
	var expiries [8]byte
	_, err := a.Read(expiries[:])
	return err
}
