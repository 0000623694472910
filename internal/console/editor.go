package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// An editor reads messages from a terminal, with line editing and the arrow
// keys' history.
type editor struct {
	fd       int
	out      io.Writer
	terminal *term.Terminal
}

func newEditor(in *os.File, out io.Writer) *editor {
	both := struct {
		io.Reader
		io.Writer
	}{in, out}
	return &editor{fd: int(in.Fd()), out: out, terminal: term.NewTerminal(both, "> ")}
}

// read returns one message, or io.EOF for Ctrl-D and Ctrl-C. The terminal is
// raw only meanwhile, so that Ctrl-C is a signal again while an answer streams.
func (e *editor) read(ctx context.Context) (string, error) {
	before, err := term.MakeRaw(e.fd)
	if err != nil {
		return "", fmt.Errorf("set up the terminal: %w", err)
	}
	if width, height, err := term.GetSize(e.fd); err == nil && width > 0 {
		_ = e.terminal.SetSize(width, height) // it only repaints
	}
	e.terminal.SetBracketedPasteMode(true)
	text, err := unlessCancelled(ctx, e.readThroughPaste)
	e.terminal.SetBracketedPasteMode(false)
	restoreErr := term.Restore(e.fd, before)
	if err != nil {
		_, _ = fmt.Fprintln(e.out) // what follows starts on its own line
		return "", err
	}
	return text, restoreErr
}

// readThroughPaste keeps pasted lines together until Enter is typed.
func (e *editor) readThroughPaste() (string, error) {
	var lines []string
	for {
		line, err := e.terminal.ReadLine()
		lines = append(lines, line)
		if !errors.Is(err, term.ErrPasteIndicator) {
			return strings.Join(lines, "\n"), err
		}
	}
}
