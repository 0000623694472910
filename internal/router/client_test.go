package router

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/router/link"
)

// simulatedTrickle is a worker without a socket, so that time can be simulated too. It falls silent after its chunks.
func simulatedTrickle(chunks int, gap time.Duration) net.Conn {
	near, far := net.Pipe()
	go func() { _, _ = io.Copy(io.Discard, far) }()
	go func() {
		_, _ = io.WriteString(far, "HTTP/1.1 200 OK\r\n\r\n")
		for range chunks {
			time.Sleep(gap)
			_, _ = io.WriteString(far, chunk)
		}
	}()
	return near
}

func TestOnlyAWaitOnTheWorkerCountsAgainstTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const chunks, timeout = 10, time.Minute
		c := newClient(new(access.Guard), timeout)
		c.links = link.NewPool(func(context.Context, string) (net.Conn, error) {
			return simulatedTrickle(chunks, timeout-time.Second), nil
		}, idleTimeout)
		response, err := c.call(t.Context(), newWorker("simulated", func() {}), message{method: http.MethodPost})
		if err != nil {
			t.Fatal(err)
		}
		defer response.close()
		events := api.NewEventReader(response)
		for i := range chunks {
			if _, err := events.Next(); err != nil {
				t.Fatalf("chunk %d: %v", i, err)
			}
			time.Sleep(time.Duration(i%2) * 2 * timeout) // a slow client is not the worker's fault
		}
		began := time.Now()
		_, err = events.Next()
		expect(t, "wait", time.Since(began), timeout)
		expect(t, "status", response.explain(err).told.Status, http.StatusGatewayTimeout)
	})
}
