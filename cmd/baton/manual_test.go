package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"baton/internal/testproc"
)

var codeSpan = regexp.MustCompile("`([^`\n]+)`")

// Commands that are not run, because they are marked or stand in a sentence, must at least exist.
func TestTheManualNamesOnlyRealCommandsFlagsAndTargets(t *testing.T) {
	makefile, contributing := readPages(t, "Makefile")[0].text, readPages(t, "CONTRIBUTING.md")[0].text
	check := func(where, command string) {
		if _, line, ok := strings.Cut(" "+command, " baton "); ok {
			checkBatonLine(t, where, strings.Fields(line))
		}
		if words := strings.Fields(command); len(words) > 1 && words[0] == "make" {
			if target := words[1]; !strings.Contains(makefile, "\n"+target+":") || !strings.Contains(contributing, "| `"+target+"` |") {
				t.Errorf("%s: the Makefile lacks %s, or CONTRIBUTING.md has no row that says what it needs", where, target)
			}
		}
	}
	for _, b := range manualBlocks(t) {
		for _, s := range b.steps() {
			check(b.page, s.command)
		}
	}
	for _, p := range markdownPages(t) {
		for _, span := range codeSpan.FindAllStringSubmatch(fence.ReplaceAllString(p.text, ""), -1) {
			check(p.name, span[1])
		}
	}
}

func checkBatonLine(t *testing.T, where string, words []string) {
	t.Helper()
	root := rootCommand()
	root.InitDefaultCompletionCmd()
	cmd, _, _ := root.Find(words) // one that is unknown gives the root
	if cmd == root && !strings.HasPrefix(words[0], "-") {
		t.Errorf("%s: there is no baton %s", where, words[0])
	}
	cmd.InitDefaultHelpFlag()
	for _, word := range words {
		name, _, _ := strings.Cut(strings.TrimLeft(word, "-"), "=")
		unknownLong := strings.HasPrefix(word, "--") && cmd.Flag(name) == nil
		unknownShort := len(word) == 2 && word[0] == '-' && cmd.Flags().ShorthandLookup(name) == nil
		if unknownLong || unknownShort {
			t.Errorf("%s: %s has no flag %s", where, cmd.CommandPath(), word)
		}
	}
}

func TestTheManualsYAMLHasNoMistakes(t *testing.T) {
	for _, b := range manualBlocks(t) {
		if b.language == "yaml" {
			if report, passed := checkFile(testproc.WriteFile(t, "block.yaml", b.text)); !passed {
				t.Errorf("%s:\n%s%s", b.page, b.text, report)
			}
		}
	}
}

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := markdownPages(t)
	anchors := map[string]bool{}
	for _, p := range pages {
		for _, title := range heading.FindAllStringSubmatch(fence.ReplaceAllString(p.text, ""), -1) {
			anchors[p.name+"#"+strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-")] = true
		}
	}
	for _, p := range pages {
		for _, match := range link.FindAllStringSubmatch(p.text, -1) {
			target, anchor := p.name, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(p.name), match[1])
			}
			if _, err := os.Stat(checkout + target); err != nil || anchor != "" && !anchors[target+"#"+anchor] {
				t.Errorf("%s: the link %s leads nowhere", p.name, match[0][1:])
			}
		}
	}
}
