package main

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"baton/internal/bench"
)

// syntheticRequests is the default of --requests without a file: about a minute on a small CPU.
const syntheticRequests = 40

type benchFlags struct {
	// typed reports whether a flag was on the command line.
	typed   func(name string) bool
	plan    bench.Plan
	cluster upFlags

	endpoint, keyVariable, jsonPath string
	synthetic                       bench.Synthetic
	input, output                   bench.Length
	dataset, trace                  string
	scale, attainment               float64
	sweep                           bool
	ttft, itl, tpot, total          time.Duration
}

func (f *benchFlags) addTo(flags *pflag.FlagSet) {
	flags.SortFlags = false
	target, load := &f.plan.Target, &f.plan.Load
	flags.StringVar(&target.URL, "url", "http://localhost:8000", "`URL` of the server")
	flags.StringVarP(&f.cluster.configPath, "config", "c", "", "start the cluster of this YAML `FILE`, as baton up does, and stop it afterwards")
	flags.Var(&f.cluster.sets, "set", "set any key of that file to a YAML value; repeatable")
	flags.StringVarP(&f.cluster.logLevel, "log_level", "l", "warning", "`LEVEL` of that cluster's log")
	flags.StringVar(&f.cluster.logFormat, "log_format", "text", "`FORMAT` of that log: text or json")
	flags.StringVar(&target.Model, "model", "", "`NAME` of the model to ask for, or with -c to serve (default the server's first, or the file's)")
	flags.StringVar(&f.endpoint, "endpoint", "", "`NAME` of the route: chat or completions (default completions, unless the requests are chats)")
	flags.StringVar(&f.keyVariable, "api_key_env", clientKeyVariable, "send the key that is in the environment variable `NAME`")

	flags.IntVarP(&f.synthetic.Count, "requests", "n", 0, fmt.Sprintf("send `N` requests, or chats, in each run (default %d, or all of a file)", syntheticRequests))
	flags.IntVar(&load.Concurrency, "concurrency", 0, "keep `N` requests in progress (default 1, or a trace's own times)")
	flags.Float64Var(&load.Rate, "rate", 0, "send `R` requests a second whatever the server does, at Poisson times or a trace's")
	flags.BoolVar(&f.sweep, "sweep", false, "find the highest rate that meets the limits, starting from --rate or 1")
	flags.Float64Var(&f.attainment, "attainment", 0.9, "`SHARE` of the requests that must be good for a rate to pass")

	flags.Var(&f.input, "input", "tokens in each prompt or turn")
	flags.Var(&f.output, "output", "tokens in each answer")
	flags.Var(&f.synthetic.Mix, "mix", "one kind of request, with its two lengths; repeatable")
	flags.IntVar(&f.synthetic.PrefixTokens, "prefix", 0, "put a shared prefix of `N` tokens before each prompt")
	flags.IntVar(&f.synthetic.Prefixes, "prefixes", 1, "take `N` different prefixes in turn")
	flags.IntVar(&f.synthetic.Turns, "turns", 1, "make each request a chat of `N` turns")
	flags.DurationVar(&f.plan.Think, "think", 0, "pause for `TIME` between an answer and the next turn")
	flags.StringVar(&f.dataset, "dataset", "", "send the prompts of this JSONL `FILE`")
	flags.StringVar(&f.trace, "trace", "", "replay this Mooncake-format `FILE`")
	flags.Float64Var(&f.scale, "scale", 1, "multiply the trace's lengths by `F`")
	flags.Float64Var(&load.Speed, "speed", 0, "replay the trace `F` times as fast (default 1)")
	flags.IntVar(&target.TokenIDs, "token_ids", 0, "make prompts of token ids below `N`, and not of words")
	flags.BoolVar(&target.IgnoreEOS, "ignore_eos", true, "ask for every token of the output length")
	flags.Var(&target.Extra, "extra", "more fields for each request, as an object")
	flags.Uint64Var(&f.plan.Seed, "seed", 0, "`N` fixes all text, lengths and times (default a new one, so that no prompt is cached)")

	flags.DurationVar(&f.ttft, "max_ttft", 0, "a good request has its first token within `TIME`, such as 500ms")
	flags.DurationVar(&f.itl, "max_itl", 0, "a good request has a p99 gap between its tokens within `TIME`")
	flags.DurationVar(&f.tpot, "max_tpot", 0, "a good request has a mean gap between its tokens within `TIME`")
	flags.DurationVar(&f.total, "max_total", 0, "a good request ends within `TIME`")
	flags.DurationVar(&target.Timeout, "timeout", 10*time.Minute, "a request fails after `TIME`")
	flags.StringVar(&f.jsonPath, "json", "", "write the result, with every request, to `FILE`, or - for standard output")
	flags.StringVar(&f.plan.Label, "label", "", "`TEXT` that names this result in a report")
}

// makePlan checks all that can be checked without a server.
func (f *benchFlags) makePlan() (bench.Plan, error) {
	if err := cmp.Or(f.checkCompany(), f.checkRanges(), tryResultFile(f.jsonPath)); err != nil {
		return bench.Plan{}, err
	}
	plan := f.plan
	plan.Progress = os.Stderr
	ms := func(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
	plan.Limits = bench.Limits{TTFTMs: ms(f.ttft), ITLMs: ms(f.itl), TPOTMs: ms(f.tpot), TotalMs: ms(f.total)}
	if !f.typed("seed") {
		plan.Seed = uint64(rand.Uint32())
	}
	switch {
	case f.sweep:
		plan.Attainment, plan.Load.Rate = f.attainment, cmp.Or(plan.Load.Rate, 1)
	case plan.Load != bench.Load{}:
	case f.typed("trace"):
		plan.Load.Speed = 1
	default:
		plan.Load.Concurrency = 1
	}
	var err error
	if plan.Workload, err = f.workload(); err != nil {
		return plan, err
	}
	if err := f.completeTarget(&plan.Target, plan.Workload); err != nil {
		return plan, err
	}
	return plan, plan.Check()
}

func (f *benchFlags) workload() (bench.Workload, error) {
	s := f.synthetic
	if !f.typed("dataset") && !f.typed("trace") {
		if s.Count = cmp.Or(s.Count, syntheticRequests); s.Count*s.Turns > bench.MaxRequests {
			return nil, fmt.Errorf("--requests times --turns is over %d: lower one", bench.MaxRequests)
		}
		if len(s.Mix) == 0 {
			s.Mix = bench.Mix{{Weight: 1, Input: f.input, Output: f.output}}
		}
		return s, nil
	}
	path := cmp.Or(f.dataset, f.trace)
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read %q: %w", path, errors.Unwrap(err))
	}
	defer func() { _ = file.Close() }()
	if f.typed("dataset") {
		return bench.ReadDataset(path, file, s.Count, f.output)
	}
	return bench.ReadTrace(path, file, s.Count, f.scale)
}

func (f *benchFlags) completeTarget(target *bench.Target, workload bench.Workload) error {
	target.Chat = f.endpoint == "chat" || workload.NeedsChat()
	target.APIKey = os.Getenv(f.keyVariable)
	switch {
	case f.typed("endpoint") && f.endpoint != "chat" && f.endpoint != "completions":
		return fmt.Errorf("--endpoint: unknown value %q: use chat or completions", f.endpoint)
	case f.endpoint == "completions" && target.Chat:
		return errors.New("--endpoint: turns and messages cannot be sent as completions: use chat")
	case target.Chat && target.TokenIDs > 0:
		return errors.New("--token_ids: a chat is made of text: leave the flag out, or send completions")
	case f.typed("api_key_env") && target.APIKey == "":
		return fmt.Errorf("--api_key_env: %q is not set: export the key in it", f.keyVariable)
	}
	return nil
}

// benchRivals lists the flags that a flag would override, and benchNeeds those of which it needs one.
var (
	benchRivals = [][2]string{
		{"config", "url"},
		{"concurrency", "rate speed sweep"},
		{"speed", "rate sweep"},
		{"mix", "input output"},
		{"dataset", "trace input mix prefix turns token_ids"},
		{"trace", "input output mix prefix turns"},
	}
	benchNeeds = [][2]string{
		{"set log_level log_format", "config"},
		{"scale speed", "trace"},
		{"prefixes", "prefix"},
		{"think", "turns dataset"},
		{"attainment", "sweep"},
		{"sweep", "max_ttft max_itl max_tpot max_total"},
	}
)

// checkCompany refuses a flag that would have no effect.
func (f *benchFlags) checkCompany() error {
	firstTyped := func(names string) string {
		for name := range strings.FieldsSeq(names) {
			if f.typed(name) {
				return name
			}
		}
		return ""
	}
	for _, rule := range benchRivals {
		if rival := firstTyped(rule[1]); f.typed(rule[0]) && rival != "" {
			return fmt.Errorf("--%s and --%s do not go together: leave one out", rule[0], rival)
		}
	}
	for _, rule := range benchNeeds {
		if name := firstTyped(rule[0]); name != "" && firstTyped(rule[1]) == "" {
			return fmt.Errorf("--%s needs --%s", name, strings.ReplaceAll(rule[1], " ", " or --"))
		}
	}
	return nil
}

func (f *benchFlags) checkRanges() error {
	const most = bench.MaxRequests
	s, load, day := f.synthetic, f.plan.Load, 24*time.Hour
	return cmp.Or(
		inRange(f, "requests", s.Count, 1, most),
		inRange(f, "concurrency", load.Concurrency, 1, most),
		inRange(f, "rate", load.Rate, 0.001, 100_000),
		inRange(f, "speed", load.Speed, 0.001, 100_000),
		inRange(f, "scale", f.scale, 0.001, 1000),
		inRange(f, "attainment", f.attainment, 0.01, 1),
		inRange(f, "prefix", s.PrefixTokens, 1, most),
		inRange(f, "prefixes", s.Prefixes, 1, most),
		inRange(f, "turns", s.Turns, 1, most),
		inRange(f, "token_ids", f.plan.Target.TokenIDs, 2, 10*most),
		inRange(f, "think", f.plan.Think, 0, day),
		inRange(f, "timeout", f.plan.Target.Timeout, time.Millisecond, day),
		inRange(f, "max_ttft", f.ttft, time.Microsecond, day),
		inRange(f, "max_itl", f.itl, time.Microsecond, day),
		inRange(f, "max_tpot", f.tpot, time.Microsecond, day),
		inRange(f, "max_total", f.total, time.Microsecond, day),
	)
}

// inRange accepts a flag that was not typed, and refuses NaN.
func inRange[T cmp.Ordered](f *benchFlags, name string, value, low, high T) error {
	if !f.typed(name) || value >= low && value <= high {
		return nil
	}
	return fmt.Errorf("--%s: %v is out of range: write a value from %v to %v", name, value, low, high)
}
