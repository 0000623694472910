//go:build linux

// Command routers measures what a router costs: Baton's, and those of SGLang and vLLM, each in
// turn before the same stand-in workers. docs/router-cost.md has the method and the figures.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"baton/internal/model/hub"
)

type options struct {
	baton, python, tokenizer   string
	routers, fleets, workloads []string
	duration                   time.Duration
	cores                      cores
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	o, err := parseFlags()
	if err == nil {
		err = run(ctx, o)
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "routers:", err)
		os.Exit(1)
	}
}

func parseFlags() (o options, err error) {
	flag.StringVar(&o.baton, "baton", "bin/baton", "Baton's `program`")
	flag.StringVar(&o.python, "python", "python3", "the Python `program` that has requirements.txt installed")
	flag.StringVar(&o.tokenizer, "tokenizer", "HuggingFaceTB/SmolLM2-135M-Instruct", "the model whose tokenizer exact routing uses: a `name` or a folder")
	flag.DurationVar(&o.duration, "duration", 2*time.Second, "how long each phase lasts at most")
	choose("routers", &o.routers, namesOf(routers, func(r router) string { return r.name }))
	choose("fleets", &o.fleets, []string{pool, vllm, sglang, trtllm})
	choose("workloads", &o.workloads, namesOf(workloads, func(w workload) string { return w.name }))
	shared := flag.Bool("shared_cores", false, "let the router and the load use every core, and not half each")
	if flag.Parse(); flag.NArg() > 0 {
		return o, fmt.Errorf("%q is not a flag: see -help", flag.Arg(0))
	}
	if !slices.ContainsFunc(workloads, func(w workload) bool { return len(o.trials(w, nil)) > 0 }) {
		return o, errors.New("none of these routers runs these workloads before these fleets: docs/router-cost.md shows which do")
	}
	o.cores, err = divideCores(*shared)
	return o, err
}

func namesOf[T any](all []T, name func(T) string) (names []string) {
	for _, each := range all {
		names = append(names, name(each))
	}
	return names
}

// choose adds a flag that keeps some of all.
func choose(name string, chosen *[]string, all []string) {
	*chosen = all
	flag.Func(name, "a `list` of some of "+strings.Join(all, ",")+" (default all)", func(list string) error {
		*chosen = strings.Split(list, ",")
		for _, each := range *chosen {
			if !slices.Contains(all, each) {
				return fmt.Errorf("%q is none of %s", each, strings.Join(all, ", "))
			}
		}
		return nil
	})
}

// run goes on after a router fails, since the others' figures are still worth having.
func run(ctx context.Context, o options) (failures error) {
	// This program's pauses would count as a router's latency, so it collects between phases, or if it must.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(2 << 30)
	text, err := readCorpus("docs")
	if err != nil {
		return err
	}
	fmt.Printf("Routers on cores %v; load and stand-in workers on cores %v.\n", o.cores.router, o.cores.load)
	if slices.ContainsFunc(workloads, func(w workload) bool { return w.policy == exact && slices.Contains(o.workloads, w.name) }) {
		if o.tokenizer, err = hub.Fetch(ctx, o.tokenizer, hub.Options{SkipWeights: true, Progress: os.Stderr}); err != nil {
			return err
		}
		if err := printTokens(o.tokenizer, text); err != nil {
			return err
		}
	}
	for _, w := range workloads {
		trials := o.trials(w, text)
		if len(trials) > 0 {
			printHeading(w)
		}
		for _, t := range trials {
			figures, err := t.run(ctx)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if printRow(t, figures, err); err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s, %s fleet, %s: %w", t.router.name, t.fleet, w.name, err))
			}
		}
	}
	return failures
}

func (o options) trials(w workload, text *corpus) (trials []trial) {
	for _, fleet := range o.fleets {
		for _, r := range routers {
			chosen := slices.Contains(o.workloads, w.name) && slices.Contains(o.routers, r.name)
			if chosen && slices.Contains(w.fleets, fleet) && slices.Contains(r.fleets, fleet) && (w.policy != exact || r.name == baton) {
				trials = append(trials, trial{o, r, fleet, w, text})
			}
		}
	}
	return trials
}
