package config

import (
	"errors"
	"fmt"
	"strings"
)

// Verdict says what a [Finding] means for start-up.
type Verdict int

const (
	// Invalid is a mistake: bad syntax, an unknown key, a wrong value.
	Invalid Verdict = iota
	// NotBuilt is a real TensorRT-LLM feature that Baton does not have yet.
	NotBuilt
	// NoEffect is a real TensorRT-LLM option that changes nothing here.
	NoEffect
	// Differs is an option that works, but not as it does in TensorRT-LLM. Only
	// [Check] reports these.
	Differs
)

// A Finding is one thing to tell the user about a file or a flag.
type Finding struct {
	Verdict Verdict
	// Source is a file's name, or a flag such as "--port".
	Source string
	// Line counts from 1; it is 0 for a flag or a whole file.
	Line int
	// Key is a dotted path; it is empty for a flag or a whole file.
	Key string
	// Text gives the cause and the remedy.
	Text string
}

// String returns "file:line: key: text", less the parts that f lacks.
func (f Finding) String() string {
	where := f.Source
	if f.Line > 0 {
		where += fmt.Sprintf(":%d", f.Line)
	}
	if f.Key != "" {
		where += ": " + f.Key
	}
	return where + ": " + f.Text
}

// Findings are all that one load has to say, in the file's order.
type Findings []Finding

// Count returns the number of findings with a verdict.
func (all Findings) Count(verdict Verdict) int {
	n := 0
	for _, f := range all {
		if f.Verdict == verdict {
			n++
		}
	}
	return n
}

// maxListed keeps a file that is no config at all from filling the screen.
const maxListed = 50

// Err returns one error that lists every finding that stops start-up, or nil.
func (all Findings) Err() error {
	var lines []string
	for _, f := range all {
		if f.Verdict == Invalid || f.Verdict == NotBuilt {
			lines = append(lines, f.String())
		}
	}
	count := len(lines)
	switch {
	case count == 0:
		return nil
	case count == 1:
		return errors.New(lines[0])
	case count > maxListed:
		lines = append(lines[:maxListed], fmt.Sprintf("and %d more", count-maxListed))
	}
	return fmt.Errorf("the configuration has %d problems:\n  %s", count, strings.Join(lines, "\n  "))
}
