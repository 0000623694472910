package config

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// The variables of TensorRT-LLM that set a field.
const (
	genOnlyVariable       = "TRTLLM_DISAGG_BENCHMARK_GEN_ONLY"
	transferTimesVariable = "TRTLLM_KVCACHE_TIME_OUTPUT_PATH"
	noRetryVariable       = "TRTLLM_DISAGG_NO_RETRY"
	blockSizeVariable     = "TRTLLM_KVCACHE_AWARE_ROUTER_HASH_TOKENS_PER_BLOCK"
)

// exportedVariable matches the variables that are read when a model is fetched, or by a transport's library.
var exportedVariable = regexp.MustCompile(`^((UCX|NIXL|BATON)_\w+|HF_\w+|HUGGING_?FACE_\w+|TRANSFORMERS_OFFLINE|XDG_CACHE_HOME|HOME|(?i:HTTPS?_PROXY|NO_PROXY))$`)

// ReadEnvironment applies TensorRT-LLM's variables, given as [os.Environ] gives
// them, except those that env_overrides replaces.
func (w *Worker) ReadEnvironment(environ []string) Findings {
	var d decoder
	variables := slices.DeleteFunc(environment(environ), func(v *value) bool {
		_, isReplaced := w.EnvOverrides[v.name]
		return isReplaced
	})
	for _, v := range variables {
		d.readWorkerVariable(v, w)
	}
	w.Transceiver.readVariables(&d, variables)
	return d.sorted()
}

// ReadEnvironment applies the router's variables, given as [os.Environ] gives them.
func (c *Disagg) ReadEnvironment(environ []string) Findings {
	var d decoder
	for _, v := range environment(environ) {
		switch key, isForeign := foreignRouterVariables.find(v.name); {
		case c.readVariable(&d, v):
		case v.name == passwordVariable:
			c.readPassword(v.text)
		case v.name == genOnlyVariable:
			d.decodeSwitch(v, &c.BenchmarkGenOnly)
		case v.name == noRetryVariable:
			d.decodeSwitch(v, &c.NoRetry)
		case v.name == blockSizeVariable:
			d.readBlockSize(v, c)
		case isForeign:
			key.judge(&d, v)
		}
	}
	return d.sorted()
}

// ExportOverrides puts the part of env_overrides that concerns downloads and libraries into
// this process's environment, until restore is called.
func (w Worker) ExportOverrides() (restore func(), err error) {
	var undo []func() error
	restore = func() {
		for _, step := range undo {
			_ = step() // the name was accepted before
		}
	}
	for name, text := range w.EnvOverrides {
		if !exportedVariable.MatchString(name) {
			continue
		}
		if old, wasSet := os.LookupEnv(name); wasSet {
			undo = append(undo, func() error { return os.Setenv(name, old) })
		} else {
			undo = append(undo, func() error { return os.Unsetenv(name) })
		}
		if err := os.Setenv(name, text); err != nil {
			restore()
			return nil, fmt.Errorf("env_overrides.%s: %w", name, err)
		}
	}
	return restore, nil
}

// environment returns the variables that are not empty.
func environment(environ []string) []*value {
	var variables []*value
	for _, pair := range environ {
		if name, text, _ := strings.Cut(pair, "="); text != "" {
			variables = append(variables, &value{kind: scalar, name: name, text: text, source: "$" + name})
		}
	}
	return variables
}

// variables decodes env_overrides. A null there is an empty variable.
func (d *decoder) variables(v *value) map[string]string {
	if !d.isMapping(v) || len(v.children) == 0 {
		return nil
	}
	texts := map[string]string{}
	for _, child := range v.children {
		if !child.isSet() || d.isScalar(child) {
			texts[child.name] = child.text
		}
	}
	return texts
}

func (d *decoder) readOverrides(overrides *value, w *Worker) {
	for _, v := range overrides.children {
		if v.text != "" && !d.readWorkerVariable(v, w) && !exportedVariable.MatchString(v.name) {
			d.report(NoEffect, v, "has no effect: a worker reads no such variable")
		}
	}
	w.Transceiver.readVariables(d, overrides.children)
}

// readWorkerVariable reports whether v is one of TensorRT-LLM's variables.
func (d *decoder) readWorkerVariable(v *value, w *Worker) bool {
	key, isForeign := foreignWorkerVariables.find(v.name)
	switch {
	case w.readVariable(d, v), isTransportVariable(v.name):
	case v.name == passwordVariable:
		w.readPassword(v.text)
	case v.name == genOnlyVariable:
		d.decodeSwitch(v, &w.BenchmarkGenOnly)
	case v.name == transferTimesVariable:
		w.TransferTimesDir = v.text
	case isForeign:
		key.judge(d, v)
	default:
		return false
	}
	return true
}

func (d *decoder) readBlockSize(v *value, c *Disagg) {
	f, _ := findField(routerType, "tokens_per_block")
	isRead := false
	for _, s := range c.Sections() {
		if s.Router.Type == RouterKVCacheAware {
			d.decodeScalar(v, f, reflect.ValueOf(&s.Router.TokensPerBlock).Elem())
			isRead = true
		}
	}
	if !isRead {
		d.report(NoEffect, v, "has no effect: neither section's router is %s", RouterKVCacheAware)
	}
}

func (d *decoder) decodeSwitch(v *value, out *bool) {
	d.decodeScalar(v, field{}, reflect.ValueOf(out).Elem())
}
