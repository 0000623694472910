// Package api is the HTTP surface that the router and the workers share: wire
// types, the request parser, server-sent events, errors and the server itself.
// It leaves tokens, text and routing to them.
package api

// Endpoint is the path of a route that generates text.
type Endpoint string

// The routes that generate text.
const (
	Completions Endpoint = "/v1/completions"
	Chat        Endpoint = "/v1/chat/completions"
)

// The other routes that both router and worker serve.
const (
	HealthPath  = "/health"
	ModelsPath  = "/v1/models"
	VersionPath = "/version"
	MetricsPath = "/prometheus/metrics"
)

// Limits on a request.
const (
	MaxBodyBytes    = 32 << 20
	MaxDepth        = 128
	MaxAlternatives = 20 // per token, in log-probabilities
	MaxStopStrings  = 256
	MaxStopBytes    = 4096 // of one stop string
	MaxStopTokens   = 1024
	MaxChoices      = 128  // n, and best_of
	MaxSequences    = 1024 // prompts times choices
)
