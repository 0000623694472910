// Package console is what Baton shows in a terminal: the chat client and the
// log format. It knows a server only by its HTTP routes.
package console

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"baton/internal/api"
)

// Options describe a chat.
type Options struct {
	// URL is the address of a router or a worker.
	URL string
	// APIKey, if set, is sent as a bearer token.
	APIKey string
	// TLS, if set, replaces the system's trust.
	TLS *tls.Config
	// System is the system message; empty leaves it to the model's template.
	System string
	// MaxTokens and Temperature are left to the server when nil.
	MaxTokens   *int
	Temperature *float64
}

// IsInteractive reports whether standard input and output are both a terminal,
// and this is not a background job, which reading from it would suspend.
func IsInteractive() bool {
	foreground, err := unix.IoctlGetInt(int(os.Stdin.Fd()), unix.TIOCGPGRP)
	inBackground := err == nil && foreground != unix.Getpgrp()
	return isTerminal(os.Stdin) && isTerminal(os.Stdout) && !inBackground
}

func isTerminal(f *os.File) bool {
	return term.IsTerminal(int(f.Fd()))
}

// Chat answers prompt, or without one the text piped to standard input, or at
// a terminal holds a conversation until the user leaves. Answers go to standard
// output and all else to standard error.
func Chat(ctx context.Context, opts Options, prompt string) error {
	c, err := newConversation(ctx, opts, os.Stdout, os.Stderr)
	if err != nil {
		return err
	}
	if prompt == "" && isTerminal(os.Stdin) {
		return c.converse(ctx, newEditor(int(os.Stdin.Fd()), os.Stdin, os.Stderr).read)
	}
	if prompt == "" {
		if prompt, err = readPiped(ctx, os.Stdin); err != nil {
			return err
		}
	}
	return c.ask(ctx, prompt)
}

func readPiped(ctx context.Context, in io.Reader) (string, error) {
	text, err := unlessCancelled(ctx, func() (string, error) {
		data, err := io.ReadAll(io.LimitReader(in, api.MaxBodyBytes+1))
		return string(data), err
	})
	switch {
	case err != nil:
		return "", fmt.Errorf("read standard input: %w", err)
	case len(text) > api.MaxBodyBytes:
		return "", fmt.Errorf("standard input is over the limit of %d MiB: shorten it", api.MaxBodyBytes>>20)
	}
	if text = strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF")); text == "" {
		return "", errors.New("there is nothing to ask: give a prompt as an argument or on standard input, or run in a terminal")
	}
	return text, nil
}

// unlessCancelled abandons a read of standard input, which cannot be interrupted.
func unlessCancelled(ctx context.Context, read func() (string, error)) (string, error) {
	var text string
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return text, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

type conversation struct {
	client  *client
	opts    Options
	history []message
	answers io.Writer
	notes   io.Writer
}

func newConversation(ctx context.Context, opts Options, answers, notes io.Writer) (*conversation, error) {
	client, err := connect(ctx, opts)
	if err != nil {
		return nil, err
	}
	c := &conversation{client: client, opts: opts, answers: answers, notes: notes}
	c.forget()
	return c, nil
}

func (c *conversation) forget() {
	c.history = nil
	if c.opts.System != "" {
		c.history = []message{{Role: "system", Content: c.opts.System}}
	}
}

// ask streams one answer. A turn that fails is left out of the history.
func (c *conversation) ask(ctx context.Context, prompt string) error {
	messages := append(slices.Clip(c.history), message{Role: "user", Content: prompt})
	r, err := c.client.complete(ctx, messages, c.opts, c.answers, c.notes)
	if r.text != "" && !strings.HasSuffix(r.text, "\n") {
		_, _ = fmt.Fprintln(c.answers) // a failure would have shown on the text before it
	}
	if err != nil {
		return err
	}
	c.history = append(messages, message{Role: "assistant", Content: r.text})
	c.note("%s", r.summary())
	return nil
}

// converse takes turns until the input ends. The user can try again after a
// failed turn, so it is reported and the conversation goes on.
func (c *conversation) converse(ctx context.Context, read func(context.Context) (string, error)) error {
	c.note("Chatting with %s. /clear forgets the conversation; /exit, Ctrl-D or Ctrl-C leaves.", c.client.model)
	for ctx.Err() == nil {
		c.note("")
		line, err := read(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		switch line = strings.TrimSpace(line); line {
		case "":
		case "/exit", "/quit":
			return nil
		case "/clear":
			c.forget()
			c.note("The conversation is forgotten.")
		default:
			if err := c.ask(ctx, line); err != nil && ctx.Err() == nil {
				c.note("error: %v", err)
			}
		}
	}
	return ctx.Err()
}

func (c *conversation) note(format string, args ...any) {
	_, _ = fmt.Fprintf(c.notes, format+"\n", args...) // there is nowhere else to report to
}
