package router

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/router/perfjoin"
	"baton/internal/router/placement"
	"baton/internal/telemetry"
)

const (
	// collectTimeout is how long a slow worker can keep the others' entries waiting.
	collectTimeout = 2 * time.Second
	// A router that writes a file collects by itself, at this interval and when it stops.
	collectInterval    = time.Second
	lastCollectTimeout = 500 * time.Millisecond
)

// perfMetrics is where joined entries go.
type perfMetrics struct {
	collecting sync.Mutex
	unread     *telemetry.Ring[perfjoin.Entry]
	file       *telemetry.Appender // nil without perf_metrics_output_dir
}

func (r *router) openPerfMetrics() (err error) {
	capacity := r.cfg.PerfMetricsBacklog()
	r.perf.unread = telemetry.NewRing[perfjoin.Entry](r.cfg.PerfMetricsMaxRequests)
	if dir := r.cfg.PerfMetricsOutputDir; dir != "" {
		if r.perf.file, err = telemetry.OpenEntries(dir, "disagg", r.log); err != nil {
			return err
		}
		r.metrics.watchDropped(r.perf.file.Dropped)
	}
	if capacity > 0 {
		r.joiner = perfjoin.New(capacity)
	}
	return nil
}

// closePerfMetrics must follow the last request.
func (r *router) closePerfMetrics() {
	if r.perf.file == nil {
		return
	}
	if r.ready.Load() {
		r.collect(lastCollectTimeout, 0)
	}
	r.perf.file.Close()
}

func (r *router) servePerfMetrics(to *api.Responder, request *http.Request) error {
	if r.cfg.PerfMetricsMaxRequests > 0 {
		r.collect(collectTimeout, perfjoin.PartnerWait)
	}
	if err := request.Context().Err(); err != nil {
		return err // the entries stay for the next reader
	}
	return to.Answer(r.perf.unread.Drain())
}

func (r *router) keepCollecting(ctx context.Context) error {
	for r.perf.file != nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(collectInterval):
			r.collect(collectTimeout, perfjoin.PartnerWait)
		}
	}
	return nil
}

// outsideEngine names the workers' engine if that tells a router nothing of a request's stages, and is else empty.
func (r *router) outsideEngine() string {
	if r.cfg.Dialect == config.DialectVLLM || r.cfg.Dialect == config.DialectSGLang {
		return r.cfg.Dialect
	}
	return ""
}

func (r *router) collect(timeout, patience time.Duration) {
	var halves []*perfjoin.Half
	if r.outsideEngine() == "" {
		halves = r.drainWorkers(timeout)
	}
	r.perf.collecting.Lock()
	defer r.perf.collecting.Unlock()
	for _, entry := range r.joiner.Join(halves, time.Now(), patience) {
		r.perf.unread.Add(entry)
		if r.perf.file != nil {
			r.perf.file.AppendEntry(entry)
		}
	}
}

// drainWorkers asks them all at once. It cannot be cancelled, since a worker forgets what it has sent.
func (r *router) drainWorkers(timeout time.Duration) (halves []*perfjoin.Half) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	var mu sync.Mutex
	err := r.forEachWorker(func(w *worker) error {
		drained, err := r.takeHalves(ctx, w)
		mu.Lock()
		defer mu.Unlock()
		halves = append(halves, drained...)
		return err
	})
	if err != nil {
		r.metrics.uncollected.Inc()
		r.log.Debug("not every worker gave its /perf_metrics", "error", err)
	}
	return halves
}

func (r *router) takeHalves(ctx context.Context, w *worker) ([]*perfjoin.Half, error) {
	roles := w.playedRoles()
	isContext := func(t telemetry.Timing) bool { return t.TransferEnd == 0 && slices.Contains(roles, placement.Context) }
	if w.current().isForeign {
		// TensorRT-LLM adds the offset when it is read, so it has to be this router's by then.
		select {
		case <-w.clockTried:
		case <-time.After(collectTimeout / 2):
		}
		_ = r.postOffset(ctx, w) // its entries are worth having on any clock
	}
	body, err := r.client.observe(ctx, w, message{method: http.MethodGet, path: telemetry.PerfMetricsPath})
	if err != nil {
		return nil, w.failed(err)
	}
	halves, err := perfjoin.ParseHalves(w.address, isContext, body)
	if err != nil {
		return halves, w.failed(err)
	}
	return halves, nil
}
