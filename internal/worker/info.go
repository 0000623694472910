package worker

import (
	"net/http"

	"baton/internal/api"
	"baton/internal/blockhash"
)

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
