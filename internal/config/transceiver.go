package config

import (
	"slices"
	"time"
)

// Transceiver says how KV moves from a context worker to a generation worker.
type Transceiver struct {
	// Backend is the transport; DEFAULT is shared memory within a host, and TCP between hosts.
	Backend string `yaml:"backend" enum:"DEFAULT,TCP,UCX,NIXL,MPI" unbuilt:"MOONCAKE"`
	// Port is where generation workers ask for KV, and further ranks take the next ones; 0 takes free ones.
	Port int `yaml:"port" range:"0,65535"`
	// MaxTokensInBuffer bounds the tokens whose KV is on its way at once; 0 leaves that to the transport.
	MaxTokensInBuffer int `yaml:"max_tokens_in_buffer" range:"0,"`
	// KVTransferTimeoutMS is a transfer's deadline and a hold's lease.
	KVTransferTimeoutMS int `yaml:"kv_transfer_timeout_ms" range:"1,2147483647"`
}

// The values of backend.
const (
	BackendDefault = "DEFAULT"
	BackendTCP     = "TCP"
	BackendUCX     = "UCX"
	BackendNIXL    = "NIXL"
	BackendMPI     = "MPI"
)

// Timeout returns kv_transfer_timeout_ms as a duration.
func (t Transceiver) Timeout() time.Duration {
	return time.Duration(t.KVTransferTimeoutMS) * time.Millisecond
}

// variableBackends are those that a variable can put in place of DEFAULT. The first that is set wins.
var variableBackends = []string{BackendNIXL, BackendUCX, "MOONCAKE", BackendMPI}

func transportVariable(backend string) string { return "TRTLLM_USE_" + backend + "_KVCACHE" }

func isTransportVariable(name string) bool {
	return slices.ContainsFunc(variableBackends, func(backend string) bool { return transportVariable(backend) == name })
}

// readVariables lets TensorRT-LLM's variables say what DEFAULT stands for.
func (t *Transceiver) readVariables(d *decoder, variables []*value) {
	for _, backend := range variableBackends {
		i := slices.IndexFunc(variables, func(v *value) bool { return v.name == transportVariable(backend) })
		var isOn bool
		if i >= 0 && variables[i].text != "" {
			d.decodeSwitch(variables[i], &isOn)
		}
		switch {
		case !isOn || t.Backend == backend:
		case t.Backend != BackendDefault:
			d.report(NoEffect, variables[i], "has no effect where cache_transceiver_config.backend is %s, not DEFAULT", t.Backend)
		case backend == "MOONCAKE":
			d.report(NotBuilt, variables[i], "MOONCAKE is not built yet: unset this, or choose NIXL, UCX or MPI")
		default:
			t.Backend = backend
		}
	}
}
