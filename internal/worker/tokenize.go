package worker

import (
	"net/http"
	"time"

	"baton/internal/api"
)

// maxCountedTokens bounds the work of a count. It is above any context, since a client counts to learn whether a prompt fits.
const maxCountedTokens = 1 << 21

// tokenize answers with the ids that a chat or a completion with this body would begin from.
func tokenize(s *service, to *api.Responder, received *http.Request) error {
	r, err := readToTokenize(received)
	if err != nil {
		return err
	}
	if err := s.language.check(r); err != nil {
		return err
	}
	ids, err := s.language.promptIDs(received.Context(), r, r.Prompts[0], time.Now().UTC(), maxCountedTokens)
	if err != nil {
		return err
	}
	return to.Answer(struct {
		Count  int     `json:"count"`
		Limit  int     `json:"max_model_len"`
		Tokens []int32 `json:"tokens"`
	}{len(ids), s.engine.Limits().MaxSeqLen, ids})
}

func readToTokenize(received *http.Request) (*api.Request, error) {
	body, err := api.ReadBody(received)
	if err != nil {
		return nil, err
	}
	object, err := api.ParseObject(body)
	if err != nil {
		return nil, err
	}
	endpoint := api.Completions
	if object.Raw("messages") != nil {
		endpoint = api.Chat
	}
	r, err := api.ParseRequest(endpoint, body)
	if err == nil && len(r.Prompts) != 1 {
		err = api.Invalid("prompt", "is a list of %d prompts: send a request for each", len(r.Prompts))
	}
	return r, err
}
