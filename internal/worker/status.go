package worker

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/device"
	"baton/internal/engine"
)

// status waits for no lock of the engine's, so that it can tell of one that is stuck.
func (s *service) status() api.Status {
	queued, draining := s.door.state()
	info := s.model.Device.Info()
	return api.Status{
		Epoch: s.events.epoch, Role: *s.role.Load(), Draining: draining, Queued: queued, Stalled: s.engine.Stalled(),
		Fingerprint: s.engine.PairDigest(), Kernels: info.Kernels, Numerics: strconv.Itoa(info.Numerics),
	}
}

func (s *service) stalled() error {
	if s.engine.Stalled() <= s.cfg.StallTimeout() {
		return nil
	}
	stalled := api.Errorf(http.StatusServiceUnavailable,
		"the engine has not finished a layer for %v: restart the worker, or raise stall_timeout_sec if a layer can take so long", s.cfg.StallTimeout())
	stalled.Code = api.CodeStalled
	return stalled
}

// alive says why the engine cannot work, if it cannot.
func (s *service) alive() error {
	if err := s.engine.Healthy(); err != nil {
		return api.Errorf(http.StatusServiceUnavailable, "%v", err)
	}
	return s.stalled()
}

// ready says why the worker should get no new work, if it should not.
func (s *service) ready() error {
	if err := s.alive(); err != nil {
		return err
	}
	if _, draining := s.door.state(); draining {
		return api.ErrDraining
	}
	return nil
}

func health(s *service, to *api.Responder, _ *http.Request) error {
	if err := s.ready(); err != nil {
		return err
	}
	to.AnswerEmpty(http.StatusOK)
	return nil
}

func (s *server) live(w http.ResponseWriter, r *http.Request) {
	if loaded := s.service.Load(); loaded != nil {
		if err := loaded.alive(); err != nil {
			api.WriteError(w, api.AsError(r.Context(), err))
		}
	}
}

func firstRole(cfg config.Worker) string { return cmp.Or(strings.ToLower(cfg.ServerRole), api.RoleAny) }

func readRole(s *service, to *api.Responder, _ *http.Request) error {
	return to.Answer(api.RoleChange{Role: *s.role.Load()})
}

// changeRole only changes what routers are told: requests, holds and the cache do not depend on the role.
func (s *server) changeRole(loaded *service, to *api.Responder, r *http.Request) error {
	body, err := api.ReadBody(r)
	if err != nil {
		return err
	}
	var change api.RoleChange
	err = json.Unmarshal(body, &change, json.RejectUnknownMembers(true))
	if change.Role = strings.ToLower(change.Role); err != nil || change.Role != api.RoleContext && change.Role != api.RoleGeneration {
		return api.Invalid("role", `must be context or generation, as in {"role": "context"}`)
	}
	s.setRole(loaded, change.Role)
	to.Header().Set(api.StatusHeader, loaded.status().Header())
	return to.Answer(change)
}

func (s *server) setRole(loaded *service, role string) {
	s.roleChange.Lock()
	defer s.roleChange.Unlock()
	if before := *loaded.role.Swap(&role); before != role {
		s.registration.SetRole(strings.ToUpper(role))
		s.log.Info("the role has changed", "from", before, "to", role)
	}
}

// trialTimeout bounds /health_generate, whose request queues like any other.
const trialTimeout = time.Minute

func healthGenerate(s *service, to *api.Responder, r *http.Request) error {
	if err := s.ready(); err != nil {
		return err
	}
	stream, err := s.engine.Submit(engine.Request{Prompt: []int32{0}, MaxTokens: 1, Sampling: device.Sampling{TopP: 1}, Priority: 1})
	if err != nil {
		return err
	}
	defer stream.Close()
	ctx, cancel := context.WithTimeoutCause(r.Context(), trialTimeout, fmt.Errorf("no token came within %v", trialTimeout))
	defer cancel()
	if _, err := stream.Next(ctx); err != nil {
		return err
	}
	return to.AnswerText("The worker generated a token.")
}
