package chat

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// The library bounds neither recursion, memory nor time, and Go cannot stop a goroutine or
// survive its stack overflowing. So a template that a client sent is run by a child process:
// this same program, which finds childVariable set.
const childVariable = "BATON_RENDER_TEMPLATE"

// The bounds on a client's template.
const (
	childTime        = 5 * time.Second
	childMemoryBytes = 512 << 20
	childStackBytes  = 32 << 20
	childPromptBytes = 32 << 20
	childErrorBytes  = 1000
	childrenAtOnce   = 2
)

// ErrNoChild is the one error of Untrusted.Render, other than its context's, that is not the client's fault.
var ErrNoChild = errors.New("cannot start the process that renders a request's chat_template")

// Untrusted renders the templates that requests bring. It is safe for concurrent use.
type Untrusted struct {
	specialTokens map[string]string
	turns         chan struct{}
}

// NewUntrusted gives templates the special tokens of tokenizer.Config.
func NewUntrusted(specialTokens map[string]string) *Untrusted {
	return &Untrusted{specialTokens: specialTokens, turns: make(chan struct{}, childrenAtOnce)}
}

type childTask struct {
	Source        string
	SpecialTokens map[string]string
	Input         Input
}

type childResult struct{ Prompt, Error string }

// Render is Template.Render for a template given as text.
func (u *Untrusted) Render(ctx context.Context, source string, in Input) (string, error) {
	select {
	case u.turns <- struct{}{}:
		defer func() { <-u.turns }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	bounded, cancel := context.WithTimeout(ctx, childTime)
	defer cancel()
	var output bytes.Buffer
	child, err := startChild(bounded, childTask{source, u.specialTokens, in}, &output)
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoChild, err)
	}
	var result childResult
	switch err := errors.Join(child.Wait(), gob.NewDecoder(&output).Decode(&result)); {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case err != nil:
		return "", fmt.Errorf("chat_template recursed too deeply, or took more than %v or %d MiB: simplify it", childTime, childMemoryBytes>>20)
	case result.Error != "":
		return "", errors.New(result.Error)
	}
	return result.Prompt, nil
}

func startChild(ctx context.Context, task childTask, output *bytes.Buffer) (*exec.Cmd, error) {
	var input bytes.Buffer
	program, err := os.Executable()
	if err := errors.Join(err, gob.NewEncoder(&input).Encode(task)); err != nil {
		return nil, err
	}
	child := exec.CommandContext(ctx, program)
	child.Env, child.Stdin, child.Stdout = []string{childVariable + "=1", "GOMAXPROCS=2"}, &input, output
	return child, child.Start()
}

// The child never reaches main, so this works in any program that has the package, tests included.
func init() {
	if os.Getenv(childVariable) == "" {
		return
	}
	debug.SetMaxStack(childStackBytes)
	go watchChild()
	var task childTask
	if gob.NewDecoder(os.Stdin).Decode(&task) != nil || gob.NewEncoder(os.Stdout).Encode(task.run()) != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// watchChild minds the time too, in case the parent has died.
func watchChild() {
	memory := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
	for began := time.Now(); time.Since(began) < childTime; time.Sleep(time.Millisecond) {
		if metrics.Read(memory); memory[0].Value.Uint64() > childMemoryBytes {
			break
		}
	}
	os.Exit(1)
}

func (task childTask) run() childResult {
	prompt, err := task.render()
	if err != nil {
		return childResult{Error: fmt.Sprintf("%.*s", childErrorBytes, err)}
	}
	return childResult{Prompt: prompt}
}

func (task childTask) render() (prompt string, err error) {
	t := Template{specialTokens: task.SpecialTokens}
	if t.plain, err = compile(task.Source); err != nil {
		return "", fmt.Errorf("chat_template is not valid Jinja: %w", err)
	}
	t.calls = findCallStyle(t)
	in, err := task.Input.withoutForbiddenTools().withEffort(task.Source)
	if err != nil {
		return "", err
	}
	if prompt, err = t.Render(in); len(prompt) > childPromptBytes {
		return "", fmt.Errorf("chat_template wrote more than %d MiB", childPromptBytes>>20)
	}
	return prompt, err
}
