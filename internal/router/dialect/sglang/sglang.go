// Package sglang speaks to SGLang's workers. Both get the client's request at once, with the
// context worker's bootstrap address and a room number in which they meet. The
// client gets the generation worker's reply, and the context worker's scores of the prompt.
package sglang

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

// Dialect is the protocol.
type Dialect struct{}

var rules = dialect.Rules{
	Endpoints:  []api.Endpoint{api.Completions, api.Chat, dialect.Generate},
	InfoPaths:  []string{api.ServerInfoPath, "/get_server_info"},
	Owned:      []string{"rid", "request_id"}, // a worker refuses, or aborts, the request that has another's
	Together:   true,
	SlowHealth: true,
	Priority:   dialect.RisingPriority,
	Trial:      `{"model":"default","prompt":[0],"max_tokens":1}`,
}

// Rules are the same for every release.
func (Dialect) Rules() *dialect.Rules { return &rules }

// Prepare makes a part of each choice, since a prompt's choices would wait in one room for ever.
// A list of prompts stays whole, with a room for each.
func (Dialect) Prepare(r *dialect.Request, paired bool) error {
	r.Whole = !paired
	if err := r.ReadStream(); err != nil || r.Whole {
		return err
	}
	if p := r.Part(0); batchSize(p) > api.MaxSequences {
		return api.Invalid(cmp.Or(p.BatchField(), embedsField), "has more prompts than the limit of %d: split the request", api.MaxSequences)
	}
	if r.Body.Get(budgetField).Num > 0 { // which a request to /v1/messages may have become
		return api.Invalid(budgetField, "is not among the fields that SGLang's workers read: leave it out")
	}
	if r.Endpoint != dialect.Generate {
		return r.SplitChoices()
	}
	if params := r.Body.Get("sampling_params"); params.Get("n").Float() > 1 || params.Get("0.n").Float() > 1 {
		return api.Invalid("sampling_params.n", "above 1 would hang, since SGLang's workers hand over one sequence for each prompt: repeat the prompt in a batch")
	}
	return nil
}

const embedsField, budgetField = "input_embeds", "thinking_token_budget"

// batchSize is 0 for a prompt that is not in a list.
func batchSize(p *dialect.Prompt) int {
	name := p.BatchField()
	if name == "" && p.Endpoint == dialect.Generate && gjson.GetBytes(p.Body.Raw(embedsField), "0.0").IsArray() {
		name = embedsField
	}
	if name == "" {
		return 0
	}
	return int(gjson.GetBytes(p.Body.Raw(name), "#").Int())
}

// The values of --disaggregation-mode.
const (
	prefillMode, decodeMode, wholeMode = "prefill", "decode", "null"
)

// ParseInfo reads the flags that the worker was started with.
func (Dialect) ParseInfo(body []byte) dialect.Profile {
	if !dialect.IsObject(body) {
		return dialect.Profile{}
	}
	flags := gjson.GetManyBytes(body, "disaggregation_mode", "disaggregation_bootstrap_port")
	return dialect.Profile{Mode: flags[0].Str, BootstrapPort: int(uint16(flags[1].Int()))}
}

// CheckFit holds a worker to the mode that it was started in. One in another would hang or refuse every request.
func (Dialect) CheckFit(p dialect.Profile, part dialect.Part) error {
	want := wholeMode
	switch {
	case part.Context:
		want = prefillMode
	case part.Paired:
		want = decodeMode
	}
	switch {
	case p.Mode != "" && p.Mode != want && !part.Paired:
		return fmt.Errorf("it has --disaggregation-mode %s, but there is no context worker: list one, or start this worker without the flag", api.Excerpt(p.Mode, 20))
	case p.Mode != "" && p.Mode != want:
		return fmt.Errorf("it has --disaggregation-mode %s, but its section needs %s", api.Excerpt(p.Mode, 20), want)
	case part.Context && p.BootstrapPort == 0:
		return errors.New("its /server_info has no disaggregation_bootstrap_port: set context_servers.bootstrap_ports")
	}
	return nil
}

// Begin has no use for the id: rooms are random, so that routers need not agree on them.
func (Dialect) Begin(p *dialect.Prompt, _ dialect.ID) dialect.Attempt { return &attempt{prompt: p} }
