package worker

import (
	"cmp"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"time"

	"baton/internal/config"
	"baton/internal/engine"
	"baton/internal/telemetry"
	"baton/internal/telemetry/tracing"
)

// keptRequests is how many records /baton/requests can give.
const keptRequests = 4096

// recorder is everywhere that requests' timelines go. None of it waits on a disk or a peer.
type recorder struct {
	clock    telemetry.Clock
	entries  *telemetry.Ring[telemetry.WorkerEntry]
	requests *telemetry.Ring[telemetry.Request]
	series   *requestSeries
	tracer   *tracing.Tracer

	// These are nil unless they were asked for.
	entryFile, sendFile, receiveFile *telemetry.Appender
}

// newRecorder runs before the model is loaded, so that a wrong folder or address fails at once.
func newRecorder(cfg config.Worker, log *slog.Logger) (*recorder, error) {
	tracer, err := tracing.Open(cfg.OTLPTracesEndpoint, "baton-"+cmp.Or(strings.ToLower(cfg.ServerRole), "worker"), log)
	if err != nil {
		return nil, err
	}
	keptEntries := cfg.PerfMetricsMaxRequests
	if keptEntries > 0 && !cfg.ReturnsPerfMetrics() {
		log.Warn("perf_metrics_max_requests has no effect without return_perf_metrics")
		keptEntries = 0
	}
	r := &recorder{
		entries: telemetry.NewRing[telemetry.WorkerEntry](keptEntries), requests: telemetry.NewRing[telemetry.Request](keptRequests),
		series: newRequestSeries(cfg), tracer: tracer,
	}
	if err := r.openFiles(cfg, log); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *recorder) openFiles(cfg config.Worker, log *slog.Logger) (err error) {
	if cfg.PerfMetricsOutputDir != "" {
		if r.entryFile, err = telemetry.OpenEntries(cfg.PerfMetricsOutputDir, "server", log); err != nil {
			return err
		}
	}
	if cfg.TransferTimesDir == "" {
		return nil
	}
	for name, file := range map[string]**telemetry.Appender{"rank_0_send.csv": &r.sendFile, "rank_0_recv.csv": &r.receiveFile} {
		if *file, err = telemetry.OpenAppender(filepath.Join(cfg.TransferTimesDir, name), transferHeading, log); err != nil {
			return fmt.Errorf("TRTLLM_KVCACHE_TIME_OUTPUT_PATH: %w: name a folder that can be written", err)
		}
	}
	return nil
}

func (r *recorder) files() (open []*telemetry.Appender) {
	for _, file := range []*telemetry.Appender{r.entryFile, r.sendFile, r.receiveFile} {
		if file != nil {
			open = append(open, file)
		}
	}
	return open
}

func (r *recorder) droppedLines() (lines float64) {
	for _, file := range r.files() {
		lines += float64(file.Dropped())
	}
	return lines
}

func (r *recorder) close() {
	r.tracer.Close()
	for _, file := range r.files() {
		file.Close()
	}
}

// finished takes a prompt that was answered.
func (r *recorder) finished(entry telemetry.WorkerEntry, t telemetry.Timeline) {
	r.entries.Add(entry)
	if r.entryFile != nil {
		r.entryFile.AppendEntry(entry)
	}
	if r.receiveFile != nil && !t.TransferEnd.IsZero() {
		r.receiveFile.Append(transferRow(entry.ContextID, t.Arrival, t.Arrival, t.TransferStart, t.TransferEnd, t.KVBytes))
	}
}

func (r *recorder) sent(s engine.Sent) {
	r.series.sent(s.Moved)
	r.series.hold.Observe(s.End.Sub(s.Held).Seconds())
	if r.sendFile != nil {
		r.sendFile.Append(transferRow(s.HoldName, s.Held, s.Claimed, s.Start, s.End, s.Moved.Total()))
	}
}

// The columns are TensorRT-LLM's, in milliseconds, and then the format's version.
const (
	transferHeading = "RequestID,RequestInfo,Preparation,Preprocess,Transmissions,Postprocess,Delay,Duration,Bandwidth(Gbps),Version\n"
	transferVersion = 1
)

// transferRow has 0 for the stages of a staging buffer, which here overlap the transmission.
func transferRow(contextID int64, ready, asked, start, end time.Time, bytes int64) []byte {
	ms, took := telemetry.Milliseconds, end.Sub(start)
	gigabits := 8 * float64(bytes) / float64(max(took.Nanoseconds(), 1))
	return fmt.Appendf(nil, "%d,%.6f,%.6f,0,%.6f,0,0,%.6f,%.6f,%d\n",
		contextID, ms(asked.Sub(ready)), ms(start.Sub(asked)), ms(took), ms(took), gigabits, transferVersion)
}
