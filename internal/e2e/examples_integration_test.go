//go:build integration

package e2e

import (
	"path/filepath"
	"strings"
	"testing"
)

// example is the first block of a language in a page of the docs, addressed to this server.
func (s server) example(t *testing.T, page, language string) string {
	t.Helper()
	_, block, found := strings.Cut(readFile(t, filepath.Join(checkout, "docs", page)), "```"+language+"\n")
	if block, _, _ = strings.Cut(block, "```"); !found || !strings.Contains(block, "http://localhost:8000") {
		t.Fatalf("%s has no example in %s that calls http://localhost:8000", page, language)
	}
	return strings.ReplaceAll(block, "http://localhost:8000", s.url)
}
