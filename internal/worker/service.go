package worker

import (
	"fmt"
	"sync"
	"time"

	"baton/internal/engine"
	"baton/internal/model"
)

// service is a loaded model, and all that requests need of it.
type service struct {
	name     string
	loadedAt time.Time
	model    *model.Model
	engine   *engine.Engine
	language language

	transferPort int
	transfers    sync.WaitGroup
}

func (s *service) cacheBytes(tokensPerBlock int) int64 {
	return int64(s.engine.Stats().Blocks) * s.model.Device.BlockBytes(s.model.CacheLayout(tokensPerBlock))
}

func (s *service) close() error {
	s.engine.Close()
	s.transfers.Wait()
	if err := s.model.Device.Close(); err != nil {
		return fmt.Errorf("free the model: %w", err)
	}
	return nil
}
