package worker

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"baton/internal/api"
	"baton/internal/blockhash"
	"baton/internal/device"
	"baton/internal/engine"
	"baton/internal/transfer"
)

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

func serverInfo(s *service, to *api.Responder, r *http.Request) error {
	info := api.ServerInfo{HashAlgorithm: blockhash.Algorithm, TokensPerBlock: s.cfg.KVCache.TokensPerBlock, MaxBatchSize: s.cfg.MaxBatchSize}
	info.Params.Endpoints = []string{s.endpoint(r.Context()).String()}
	return to.Answer(info)
}

func tokenizerFiles(s *service, to *api.Responder, _ *http.Request) error {
	if s.language.tokenizer == nil {
		return api.Errorf(http.StatusNotFound, noTokenizer)
	}
	files, err := s.language.files()
	if err != nil {
		return err
	}
	return to.Answer(files)
}

func models(s *service, to *api.Responder, _ *http.Request) error {
	return to.Answer(api.ModelList(s.name, s.loadedAt.Unix()))
}

// releaseHold answers alike whether or not the hold exists: it may be yet to come.
func releaseHold(s *service, to *api.Responder, r *http.Request) error {
	ticket, err := transfer.ParseTicket(r.PathValue("ticket"))
	if err != nil {
		return api.Invalid("ticket", "%v", err)
	}
	s.engine.Release(ticket)
	to.AnswerEmpty(http.StatusNoContent)
	return nil
}
