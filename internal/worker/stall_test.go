package worker

import (
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/device"
)

// freezingDevice stops the step loop for as long as its lock is held.
type freezingDevice struct {
	device.Device
	frozen sync.Mutex
}

func (d *freezingDevice) Embed(dst device.Tensor, table device.Matrix, ids []int32) {
	d.frozen.Lock()
	defer d.frozen.Unlock()
	d.Device.Embed(dst, table, ids)
}

// The step loop freezes with a request pending while HTTP still answers. The worker turns
// unready and takes no new work, recovers with the loop, and does not let it hold up an exit.
func TestC3_AFrozenEngineTurnsUnready(t *testing.T) {
	cfg := configure(t, "llama")
	cfg.StallTimeoutSec = 0.1
	rec, err := newRecorder(cfg, silent)
	expect(t, "recorder", err, nil)
	defer rec.close()
	loaded, err := start(t.Context(), cfg, rec, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}, silent)
	if err != nil {
		t.Fatal(err)
	}
	dev := &freezingDevice{Device: loaded.model.Device}
	loaded.model.Device = dev
	s := &server{cfg: cfg, log: silent, recorder: rec, guard: new(access.Guard)}
	s.service.Store(loaded)
	serving := httptest.NewServer(s.handler())
	defer serving.Close()
	w, request := running{t: t, url: serving.URL}, sampled.with(fields{"prompt": "Hi"})
	freeze := func() <-chan *http.Response {
		dev.frozen.Lock()
		pending := make(chan *http.Response, 1)
		go func() { pending <- w.open(request, "") }()
		w.awaitStatus("stalled", func(s api.Status) bool { return s.Stalled > cfg.StallTimeout() })
		return pending
	}

	pending := freeze()
	w.expectCode(w.call(http.MethodGet, api.HealthPath, "", ""), http.StatusServiceUnavailable, api.CodeStalled)
	w.expectCode(w.call(http.MethodGet, api.LivePath, "", ""), http.StatusServiceUnavailable, api.CodeStalled)
	w.expectCode(w.open(request, ""), http.StatusServiceUnavailable, api.CodeStalled)
	dev.frozen.Unlock()
	expect(t, "tokens after the thaw", w.outcomeOf(<-pending).CompletionTokens, 12)
	w.awaitStatus("idle", func(s api.Status) bool { return s.Stalled == 0 })
	expect(t, "health", w.call(http.MethodGet, api.HealthPath, "", "").StatusCode, http.StatusOK)

	pending = freeze()
	expect(t, "closing gives up", loaded.close() != nil, true)
	dev.frozen.Unlock()
	<-pending
	loaded.engine.Close()
	expect(t, "closing after the thaw", loaded.close(), nil)
}
