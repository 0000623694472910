//go:build linux

package main

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
)

const (
	baton         = "baton"
	model         = "stand-in"
	bootstrapPort = 8998 // which nobody dials
	blockTokens   = 16
)

// router is a contender, and the fleets that it can front.
type router struct {
	name    string
	fleets  []string
	command func(t trial, workers *standIns, port string) (*exec.Cmd, error)
}

var routers = []router{
	{baton, []string{pool, vllm, sglang, trtllm}, batonCommand},
	{"sglang-router", []string{pool, sglang}, peer("sglang_router", "--pd-disaggregation")},
	{"smg", []string{pool, sglang}, peer("smg", "--pd-disaggregation", "--max-concurrent-requests", "0", "--disable-tokenizer-autoload")},
	{"vllm-router", []string{pool, vllm}, peer("vllm_router", "--vllm-pd-disaggregation")},
}

// batonCommand sets nothing but the workers and the policy.
func batonCommand(t trial, workers *standIns, port string) (*exec.Cmd, error) {
	config := fmt.Sprintf("dialect: %s\nhostname: 127.0.0.1\nport: %s\n", t.dialect(), port)
	if t.fleet == pool {
		config += t.section("generation_servers", workers.generators, t.workload.policy)
	} else {
		config += t.section("context_servers", workers.contexts, t.workload.policy) + t.section("generation_servers", workers.generators, roundRobin)
	}
	cmd := exec.Command(t.baton, "disaggregated", "-c", "-")
	cmd.Stdin = strings.NewReader(config)
	return cmd, nil
}

func (t trial) section(name string, workers []*standIn, policy string) string {
	var urls []string
	for _, w := range workers {
		urls = append(urls, strconv.Quote(w.Addr().String()))
	}
	rule := map[string]string{
		roundRobin:  "type: round_robin",
		approximate: "type: least_work, prefix_index: approximate",
		exact:       fmt.Sprintf("type: least_work, prefix_index: exact, tokenizer_dir: %q", t.tokenizer),
	}[policy]
	return fmt.Sprintf("%s:\n  num_instances: %d\n  urls: [%s]\n  router: {%s}\n", name, len(urls), strings.Join(urls, ", "), rule)
}

// peer starts a router of SGLang's family. It logs only errors, and does without
// retries and circuit breakers, for which it would copy requests and keep counts.
func peer(module, disaggregate string, own ...string) func(trial, *standIns, string) (*exec.Cmd, error) {
	return func(t trial, workers *standIns, port string) (*exec.Cmd, error) {
		metricsPort, err := freePort()
		args := append([]string{
			"-m", module + ".launch_router", "--host", "127.0.0.1", "--port", port, "--prometheus-host", "127.0.0.1", "--prometheus-port", metricsPort,
			"--log-level", "error", "--disable-retries", "--disable-circuit-breaker", "--worker-startup-check-interval", "1",
		}, own...)
		policy := "cache_aware"
		if t.workload.policy == roundRobin {
			policy = "round_robin"
		}
		if t.fleet == pool {
			args = append(args, "--policy", policy, "--worker-urls")
		} else {
			args = append(args, disaggregate, "--policy", "round_robin", "--prefill-policy", policy, "--decode-policy", "round_robin")
		}
		for _, w := range workers.contexts {
			if args = append(args, "--prefill", "http://"+w.Addr().String()); t.fleet == sglang {
				args = append(args, strconv.Itoa(bootstrapPort))
			}
		}
		for _, w := range workers.generators {
			if t.fleet != pool {
				args = append(args, "--decode")
			}
			args = append(args, "http://"+w.Addr().String())
		}
		return exec.Command(t.python, args...), err
	}
}
