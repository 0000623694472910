package bench

import (
	"context"
	"encoding/json/v2"
	"io"
	"net/http"
	"slices"
	"time"

	"baton/internal/telemetry"
)

const (
	recordsTimeout  = 5 * time.Second
	maxRecordsBytes = 64 << 20
)

// records asks the server how it divided the samples' time. Only Baton tells, so a failure is no error.
func (c *client) records(ctx context.Context, samples []Sample) []telemetry.Request {
	sent := map[string]bool{}
	for _, sample := range samples {
		if sample.RequestID != "" {
			sent[sample.RequestID] = true
		}
	}
	if len(sent) == 0 {
		return nil
	}
	// A run that was interrupted is saved too.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordsTimeout)
	defer cancel()
	response, err := c.do(ctx, http.MethodGet, telemetry.RequestsPath, nil)
	if err != nil {
		return nil
	}
	defer func() { _ = response.Body.Close() }()
	var kept telemetry.Requests
	if json.UnmarshalRead(io.LimitReader(response.Body, maxRecordsBytes), &kept) != nil || kept.Version != telemetry.RecordsVersion {
		return nil
	}
	return slices.DeleteFunc(kept.Requests, func(r telemetry.Request) bool { return !sent[r.ID] })
}
