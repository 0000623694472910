package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"baton/internal/config"
	"baton/internal/console"
	"baton/internal/launch"
)

// logLevels holds TensorRT-LLM's names, and slog's "warn".
var logLevels = map[string]slog.Level{
	"trace": slog.LevelDebug, "debug": slog.LevelDebug, "verbose": slog.LevelDebug,
	"info":    slog.LevelInfo,
	"warning": slog.LevelWarn, "warn": slog.LevelWarn,
	"error": slog.LevelError, "internal_error": slog.LevelError,
}

var logFormats = map[string]func(io.Writer, slog.Leveler) slog.Handler{"text": console.NewLogHandler, "json": console.NewJSONLogHandler}

// serverFlags are what serve, disaggregated and up have in common.
type serverFlags struct {
	configPath string
	overrides  []config.Override
	sets       setFlag
	reportPath string
	logLevel   string
	logFormat  string
	level      slog.LevelVar
	supervised bool
}

func (s *serverFlags) addTo(cmd *cobra.Command, configHelp string) {
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVarP(&s.configPath, "config", "c", "", configHelp)
	cmd.Flags().StringVarP(&s.logLevel, "log_level", "l", "info", "`LEVEL` of the log: debug, info, warning or error")
	cmd.Flags().StringVar(&s.logFormat, "log_format", "text", "`FORMAT` of the log: text or json")
	cmd.Flags().Var(&s.sets, "set", "set any key of the file to a YAML value; repeatable, and beats the other flags")
	cmd.Flags().StringVar(&s.reportPath, "report_addr", "", "once ready, write the server's host:port to `FILE`")
	addOptions(cmd, &s.overrides, option{flag: "telemetry"}, option{flag: "no_telemetry", key: "telemetry"})
}

// allOverrides returns MODEL, if there is one, and the flags. Later ones win.
func (s *serverFlags) allOverrides(args []string) []config.Override {
	var model []config.Override
	for _, name := range args {
		model = append(model, config.Override{Flag: "MODEL", Key: "model", Value: name})
	}
	return slices.Concat(model, s.overrides, s.sets)
}

// allowSupervision lets "up" run the command as its child.
func (s *serverFlags) allowSupervision(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&s.supervised, launch.SupervisedFlag, false, "")
	cmd.Flags().Lookup(launch.SupervisedFlag).Hidden = true
}

// run stops at findings that forbid start-up, logs the others, and then serves.
func (s *serverFlags) run(ctx context.Context, findings config.Findings, serve func(context.Context, *slog.Logger) error) error {
	level, ok := logLevels[strings.ToLower(s.logLevel)]
	if !ok {
		findings = append(findings, badFlag("--log_level", "unknown value %q: use debug, info, warning or error", s.logLevel))
	}
	newHandler, ok := logFormats[strings.ToLower(s.logFormat)]
	if !ok {
		findings = append(findings, badFlag("--log_format", "unknown value %q: use text or json", s.logFormat))
	}
	if err := findings.Err(); err != nil {
		return err
	}
	if s.supervised {
		launch.Supervised(ctx, level, serve) // does not return
	}
	s.level.Set(level)
	log := slog.New(newHandler(os.Stderr, &s.level))
	slog.SetDefault(log)
	for _, f := range findings {
		log.Warn(f.String())
	}
	if s.reportPath != "" {
		return serveAndReport(ctx, s.reportPath, log, serve)
	}
	return serve(ctx, log)
}

// badFlag is a finding about a flag that has no key in the YAML.
func badFlag(flag, format string, args ...any) config.Finding {
	return config.Finding{Verdict: config.Invalid, Source: flag, Text: fmt.Sprintf(format, args...)}
}
