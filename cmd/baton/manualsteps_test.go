package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const checkout = "../../"

// A page is a text that tells users what to type.
type page struct {
	// name is a path from the checkout's root, or a command line that prints help.
	name string
	text string
}

// A block is a fenced block, or an indented run of commands.
type block struct {
	page     string
	language string
	text     string
}

// A step is one command of a block.
type step struct {
	command string
	// needs is true if a comment, on its line or above it, says "needs" and what CI lacks.
	needs bool
	// output is what a console block shows after it.
	output string
}

func readPages(t *testing.T, patterns ...string) (pages []page) {
	t.Helper()
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(checkout + pattern) // the pattern is well formed
		if len(paths) == 0 {
			t.Fatalf("nothing matches %s", pattern)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			pages = append(pages, page{strings.TrimPrefix(path, checkout), string(text)})
		}
	}
	return pages
}

func markdownPages(t *testing.T) []page {
	t.Helper()
	return readPages(t, "*.md", "docs/*.md")
}

var (
	fence           = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	commandsInYAML  = regexp.MustCompile(`(?m)(?:^#   \S.*\n)+`)
	trailingComment = regexp.MustCompile(`(?:^|\s+)# .*`)
	needsMark       = regexp.MustCompile(`\b[Nn]eeds \S`)
)

// manualBlocks are those of the Markdown pages, of the examples' comments and of the help.
func manualBlocks(t *testing.T) (blocks []block) {
	t.Helper()
	for _, p := range markdownPages(t) {
		for _, match := range fence.FindAllStringSubmatch(p.text, -1) {
			blocks = append(blocks, block{p.name, match[1], match[2]})
		}
	}
	for _, p := range readPages(t, "examples/*.yaml") {
		for _, run := range commandsInYAML.FindAllString(p.text, -1) {
			blocks = append(blocks, block{p.name, "sh", strings.ReplaceAll("\n"+run, "\n#", "\n")})
		}
	}
	root := rootCommand()
	for _, cmd := range append(root.Commands(), root, linkCommand(nil)) {
		for line := range strings.Lines(cmd.Example) {
			blocks = append(blocks, block{cmd.CommandPath() + " --help", "sh", line})
		}
	}
	return blocks
}

// steps cuts a block into commands. One goes on after a backslash, and inside single quotes.
func (b block) steps() (steps []step) {
	if b.language != "sh" && b.language != "console" {
		return nil
	}
	var next step
	var allNeed bool
	for line := range strings.Lines(b.text) {
		line, prompted := strings.CutPrefix(line, "$ ")
		if b.language == "console" && !prompted {
			steps[len(steps)-1].output += line
			continue
		}
		code := strings.TrimSpace(trailingComment.ReplaceAllString(line, ""))
		marked := needsMark.MatchString(trailingComment.FindString(line))
		if code == "" {
			allNeed = allNeed || marked
			continue
		}
		next.command += code
		if strings.HasSuffix(code, `\`) || strings.Count(next.command, "'")%2 == 1 {
			next.command += "\n"
			continue
		}
		next.needs = allNeed || marked
		steps, next = append(steps, next), step{}
	}
	return steps
}
