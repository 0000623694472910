package doctor

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/config"
)

const maxAnswerBytes = 8 << 20

// A client calls routers and workers with the file's key and authorities.
type client struct {
	Options
	http *http.Client
	key  string
}

func newClient(cfg config.Disagg, options Options) (*client, error) {
	// It serves nothing, so it may run where the servers' certificate is not.
	cfg.TLS.CertFile, cfg.TLS.KeyFile = "", ""
	guard, err := access.New(cfg.Access, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	return &client{Options: options, key: string(cfg.InternalRequestAuthKey), http: &http.Client{
		Transport:     guard.Peers(&http.Transport{DisableKeepAlives: true}),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       options.Timeout,
	}}, nil
}

func (c *client) routersWorkers(ctx context.Context, cfg config.Disagg) (contexts, generations []string, err error) {
	answer, _, err := c.call(ctx, http.MethodGet, net.JoinHostPort(cfg.Hostname, strconv.Itoa(cfg.Port)), "/cluster_info", nil, "")
	list := func(role string) (addresses []string) {
		for _, address := range answer.Get("server_lists." + role).Array() {
			addresses = append(addresses, strings.TrimPrefix(strings.TrimPrefix(address.Str, "http://"), "https://"))
		}
		return addresses
	}
	return list("context"), list("generation"), err
}

// request is a completion that no worker has cached.
type request struct {
	Model     string         `json:"model"`
	Prompt    []int          `json:"prompt"`
	MaxTokens int            `json:"max_tokens"`
	IgnoreEOS bool           `json:"ignore_eos"`
	CacheSalt string         `json:"cache_salt"`
	Params    jsontext.Value `json:"disaggregated_params"`
}

func (c *client) handOver(ctx context.Context, p pair) (_ api.Transfer, err error) {
	r := request{Model: "doctor", MaxTokens: 2, IgnoreEOS: true, CacheSalt: rand.Text(), Params: jsontext.Value(`{"request_type":"context_only"}`)}
	for i := range c.PromptTokens {
		r.Prompt = append(r.Prompt, 32+i%64) // every vocabulary has these
	}
	entry := api.NewEntry(api.Completions)
	answer, _, err := c.complete(ctx, p.context, r, entry)
	if err != nil {
		return api.Transfer{}, fmt.Errorf("context worker: %w", err)
	}
	defer func() {
		if err != nil {
			c.release(ctx, p.context, entry.Ticket)
		}
	}()
	params := answer.Get("choices.0.disaggregated_params")
	if params.Get("encoded_opaque_state").Str == "" {
		return api.Transfer{}, errors.New("context worker: it holds no KV for the request: give a worker's address, not a router's")
	}
	if r.Params, err = sjson.SetBytes([]byte(params.Raw), "request_type", api.GenerationOnly); err != nil {
		return api.Transfer{}, err
	}
	_, header, err := c.complete(ctx, p.generation, r, entry)
	if err != nil {
		return api.Transfer{}, fmt.Errorf("generation worker: %w", err)
	}
	switch transfer := api.ParseTransfer(header.Get(api.TransferHeader)); {
	case header.Get(api.TransferHeader) == "":
		return transfer, errors.New("generation worker: it does not say how its transfers go: it is not a Baton worker")
	case header.Get(api.HandOverHeader) != api.HandOverReceived || transfer.Bytes == 0:
		return transfer, errors.New(cmp.Or(transfer.Error, "no KV arrived: see the generation worker's log"))
	default:
		return transfer, nil
	}
}

const releaseTimeout = 2 * time.Second

// release ends a hold that nobody fetched. Its blocks would keep clients, and the next pair, waiting for a lease.
func (c *client) release(ctx context.Context, address, ticket string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	_, _, _ = c.call(ctx, http.MethodDelete, address, api.HoldsPath+ticket, nil, "") // if it fails, the lease remains
}

func (c *client) complete(ctx context.Context, address string, r request, entry api.Entry) (gjson.Result, http.Header, error) {
	body, err := json.Marshal(r)
	if err != nil {
		return gjson.Result{}, nil, err
	}
	return c.call(ctx, http.MethodPost, address, "/v1/completions", body, entry.Header())
}

func (c *client) call(ctx context.Context, method, address, path string, body []byte, entry string) (gjson.Result, http.Header, error) {
	call, err := http.NewRequestWithContext(ctx, method, "http://"+address+path, bytes.NewReader(body))
	if err != nil {
		return gjson.Result{}, nil, err
	}
	call.Header.Set("Content-Type", "application/json")
	if entry != "" {
		call.Header.Set(api.RequestHeader, entry)
	}
	if signature := api.Sign(c.key, []byte(gjson.GetBytes(body, "disaggregated_params").Raw)); signature != "" {
		call.Header.Set(api.SignatureHeader, signature)
	}
	response, err := c.http.Do(call)
	if failure, ok := errors.AsType[*url.Error](err); ok && failure.Timeout() {
		return gjson.Result{}, nil, fmt.Errorf("no answer within %s: see its log, or raise --timeout", c.Timeout)
	} else if ok {
		return gjson.Result{}, nil, fmt.Errorf("cannot reach it: %w", failure.Err)
	}
	if err != nil {
		return gjson.Result{}, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	if err == nil && response.StatusCode != http.StatusOK {
		err = refusal(response.StatusCode, answer)
	}
	return gjson.ParseBytes(answer), response.Header, err
}

func refusal(status int, answer []byte) error {
	if status == http.StatusUnauthorized {
		return errors.New("it refuses the key: give its internal_request_auth_key in the file or in BATON_INTERNAL_REQUEST_AUTH_KEY (without one, baton up makes up a key that nobody can read)")
	}
	message := cmp.Or(gjson.GetBytes(answer, "error.message").Str, strings.Join(strings.Fields(string(answer)), " "))
	return fmt.Errorf("status %d: %s", status, api.Excerpt(message, 400))
}
