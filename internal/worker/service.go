package worker

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"baton/internal/config"
	"baton/internal/engine"
	"baton/internal/model"
	"baton/internal/transfer"
)

// service is a loaded model, and all that requests need of it.
type service struct {
	cfg      config.Worker
	name     string
	loadedAt time.Time
	rank     *rank
	model    *model.Model
	engine   *engine.Engine
	language language
	grammars grammars
	// languageDigest covers the chat template too, which a hand-over need not agree on.
	languageDigest string

	door *door
	role atomic.Pointer[string]

	events     cacheEvents
	recorder   *recorder
	iterations iterationCursor

	transferPort uint16
	transfers    sync.WaitGroup
	secret       secret
	peers        http.RoundTripper // to context workers
	connections  *http.Transport   // of peers
}

// newService leaves the model, its language and the engine to be loaded.
func newService(cfg config.Worker, rec *recorder) *service {
	s := &service{
		door: newDoor(cfg.MaxQueuedRequests),
		cfg:  cfg, recorder: rec, name: cfg.ServedName(), loadedAt: time.Now(), events: cacheEvents{epoch: rand.Text()},
		secret: secret(transfer.NewTicket()), connections: &http.Transport{IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 16},
	}
	s.role.Store(new(firstRole(cfg)))
	return s
}

func (s *service) close() error {
	if err := s.closeEngine(); err != nil {
		return err
	}
	s.connections.CloseIdleConnections()
	s.transfers.Wait()
	if err := s.rank.close(); err != nil {
		return fmt.Errorf("free the model: %w", err)
	}
	return nil
}
