//go:build linux

package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const workersPerRole = 4

// standIns are workers that compute nothing. They write prepared bytes on bare
// sockets, so that they cost less than any router in front of them.
type standIns struct {
	trial                trial
	contexts, generators []*standIn
	serving              sync.WaitGroup

	prefills, answers, open, mostOpen atomic.Int64
	// repeats counts the prompts whose conversation was known, and followed those that came to its last worker.
	repeats, followed atomic.Int64
	lastWorker        [conversations]atomic.Pointer[standIn]
}

type standIn struct {
	net.Listener
	all       *standIns
	isContext bool
	writes    [][]byte // of each answer
	used      atomic.Bool
}

func startStandIns(t trial) (*standIns, error) {
	s := &standIns{trial: t}
	for i := range 2 * workersPerRole {
		isContext := i >= workersPerRole
		if isContext && t.fleet == pool {
			break
		}
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			s.close()
			return nil, err
		}
		w := &standIn{Listener: listener, all: s, isContext: isContext}
		if isContext {
			w.writes, s.contexts = t.contextAnswer(), append(s.contexts, w)
		} else {
			w.writes, s.generators = t.workload.stream(t.workload.events), append(s.generators, w)
		}
		s.serving.Go(w.accept)
	}
	return s, nil
}

// readers are the workers that read prompts.
func (s *standIns) readers() []*standIn {
	if len(s.contexts) > 0 {
		return s.contexts
	}
	return s.generators
}

func (s *standIns) close() {
	for _, w := range append(s.contexts, s.generators...) {
		_ = w.Close() // it only accepted
	}
	s.serving.Wait()
}

func (w *standIn) accept() {
	for {
		conn, err := w.Accept()
		if err != nil {
			return
		}
		go w.serve(conn)
	}
}

var bodies = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (w *standIn) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }() // a client that lacks anything says so
	from := bufio.NewReader(conn)
	for {
		request, err := http.ReadRequest(from)
		if err != nil {
			return
		}
		body := bodies.Get().(*bytes.Buffer)
		body.Reset()
		_, err = body.ReadFrom(request.Body)
		isPrompt := request.URL.Path == w.all.trial.workload.path()
		if err == nil && isPrompt {
			err = w.read(body.Bytes())
		}
		bodies.Put(body)
		switch {
		case err != nil:
			_, err = conn.Write(whole(http.StatusBadRequest, fmt.Sprintf(`{"error":{"message":%q}}`, err)))
		case isPrompt:
			err = w.answer(conn)
		default:
			_, err = conn.Write(w.describe(request.URL.Path))
		}
		if err != nil {
			return
		}
	}
}

// handOvers is what a generation worker must be sent for its prompt to count as disaggregated.
var handOvers = map[string][]byte{vllm: []byte(`"remote_block_ids"`), sglang: []byte(`"bootstrap_room"`), trtllm: []byte(`"generation_only"`)}

// read checks that the router has done its work, and notes where it sent the prompt.
func (w *standIn) read(body []byte) error {
	s, t := w.all, &w.all.trial
	if len(body) < t.workload.promptBytes {
		return fmt.Errorf("the body has only %d bytes", len(body))
	}
	if w.used.Store(true); !w.isContext && t.fleet != pool {
		if !bytes.Contains(body, handOvers[t.fleet]) {
			return fmt.Errorf("the body has no %s", handOvers[t.fleet])
		}
		return nil
	}
	s.prefills.Add(1)
	if t.workload.policy == roundRobin {
		return nil
	}
	_, rest, _ := bytes.Cut(body, []byte(serialMark))
	digits, _, _ := bytes.Cut(rest, []byte("."))
	serial, err := strconv.Atoi(string(digits))
	if err != nil {
		return fmt.Errorf("the prompt has no number: %w", err)
	}
	if last := s.lastWorker[serial%conversations].Swap(w); last != nil {
		if s.repeats.Add(1); last == w {
			s.followed.Add(1)
		}
	}
	return nil
}

func (w *standIn) answer(to io.Writer) error {
	if s := w.all; !w.isContext {
		s.answers.Add(1)
		open := s.open.Add(1)
		defer s.open.Add(-1)
		for most := s.mostOpen.Load(); open > most && !s.mostOpen.CompareAndSwap(most, open); {
			most = s.mostOpen.Load()
		}
	}
	for i, part := range w.writes {
		if i > 0 && i < w.all.trial.workload.events {
			time.Sleep(w.all.trial.workload.gap)
		}
		if _, err := to.Write(part); err != nil {
			return err
		}
	}
	return nil
}
