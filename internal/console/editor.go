package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/term"
)

// An editor reads messages from a terminal, with line editing and the arrow
// keys' history.
type editor struct {
	fd       int
	keys     *pasteWatcher
	out      io.Writer
	terminal *term.Terminal
}

func newEditor(fd int, in io.Reader, out io.Writer) *editor {
	keys := &pasteWatcher{in: in}
	both := struct {
		io.Reader
		io.Writer
	}{keys, out}
	return &editor{fd: fd, keys: keys, out: out, terminal: term.NewTerminal(both, "> ")}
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
		if err != nil && !errors.Is(err, term.ErrPasteIndicator) {
			return "", err
		}
		if !e.keys.pasting {
			return strings.Join(lines, "\n"), nil
		}
	}
}

// A pasteWatcher knows whether the last key read was pasted. Package term only
// says whether a whole line was, which misses a paste after some typed words.
type pasteWatcher struct {
	in      io.Reader
	recent  [len(pasteStart)]byte
	pasting bool
}

// The terminal puts these around what is pasted.
const pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"

// Read takes one byte, so that it is never ahead of the line being edited.
func (w *pasteWatcher) Read(p []byte) (int, error) {
	n, err := w.in.Read(p[:min(1, len(p))])
	if n == 1 {
		copy(w.recent[:], w.recent[1:])
		w.recent[len(w.recent)-1] = p[0]
		switch string(w.recent[:]) {
		case pasteStart:
			w.pasting = true
		case pasteEnd:
			w.pasting = false
		}
	}
	return n, err
}
