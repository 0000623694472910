package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"

	"baton/internal/launch"
)

// serveAndReport serves, and writes the server's address to path once it is ready.
func serveAndReport(ctx context.Context, path string, log *slog.Logger, serve func(context.Context, *slog.Logger) error) error {
	if err := clearReport(path); err != nil {
		return reportError(path, err)
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	err := serve(ctx, slog.New(readyWatcher{log.Handler(), func(url string) {
		_, bound, _ := strings.Cut(url, "://")
		address, err := dialable(bound)
		if err == nil {
			err = writeAtomically(path, address+"\n")
		}
		if err != nil {
			fail(reportError(path, err))
		}
	}}))
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// dialable replaces a wildcard host with this machine's name, as TensorRT-LLM
// does, since the reader may be on another machine.
func dialable(address string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || !net.ParseIP(host).IsUnspecified() {
		return address, err
	}
	host, err = os.Hostname()
	return net.JoinHostPort(host, port), err
}

// clearReport removes the address of an earlier run, which a script that waits
// for the file would take for ours. It fails now if the report would fail later.
func clearReport(path string) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a plain file")
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	probe, err := createBeside(path)
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

func reportError(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("--report_addr: cannot write %s: %w: name a file in a folder that you can write to", path, err)
}

func createBeside(path string) (*os.File, error) {
	return os.CreateTemp(filepath.Dir(path), ".baton-*")
}

// writeAtomically lets a reader see all of text or no file.
func writeAtomically(path, text string) error {
	f, err := createBeside(path)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	if err = errors.Join(err, f.Chmod(0o644), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name()) // err is the one to tell
	}
	return err
}

// A readyWatcher learns a server's URL as baton up does, from its log, whatever the level.
type readyWatcher struct {
	slog.Handler
	onReady func(url string)
}

func (w readyWatcher) Enabled(ctx context.Context, level slog.Level) bool {
	return level == slog.LevelInfo || w.Handler.Enabled(ctx, level)
}

func (w readyWatcher) Handle(ctx context.Context, r slog.Record) error {
	if r.Message == launch.ReadyMessage {
		for a := range r.Attrs {
			if a.Key == "url" {
				w.onReady(a.Value.String())
			}
		}
	}
	if !w.Handler.Enabled(ctx, r.Level) {
		return nil
	}
	return w.Handler.Handle(ctx, r)
}
