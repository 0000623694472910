package config

// Admission bounds the requests that a router lets in. Zero leaves a bound to the router.
type Admission struct {
	// MaxActive bounds the requests that the workers have at once.
	MaxActive int `yaml:"max_active" range:"0,16777216"`
	// MaxQueued bounds the requests that wait in the router for their turn.
	MaxQueued int `yaml:"max_queued" range:"0,16777216"`
	// MaxWaitMS bounds that wait.
	MaxWaitMS int `yaml:"max_wait_ms" range:"0,2147483647"`
}
