package simulation

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// plantedBug replaces right with wrong in a file, and the simulation must then report the symptom.
type plantedBug struct{ name, file, right, wrong, symptom string }

const holdsFile = "engine/holds.go"

var plantedBugs = []plantedBug{
	{"a cancelled sequence loses blocks that are being written", "engine/scheduler/scheduler.go",
		"seq.stage != done && !seq.inUse() {", "seq.stage != done {", "wrong answer|have an owner|panic"},
	{"a sequence that is cancelled in a step keeps its blocks", "engine/scheduler/scheduler.go",
		"cancelled && !seq.inUse() {\n\t\ts.free(seq, done)", "cancelled && !seq.inUse() {\n\t\ts.leave(seq, done)", "have an owner"},
	{"a fork does not get the end of its prompt", "kvcache/table.go", "rest > 0 {", "rest > 1 {", "wrong answer"},
	{"a lease does not end on time", "kvcache/leases.go", "end.After(now)", "!end.Before(now)", "outlives its lease"},
	{"a stream is resumed under other weights", "router/failover/fleet.go", " && w.Fingerprint == c.author.Fingerprint", "", "wrong answer"},
	{"a request may kill one worker too many", "router/failover/course.go", ">= MaxDeaths", "> MaxDeaths", "deaths without a token"},
	{"a released hold keeps its blocks", holdsFile, "h.unwanted = append(h.unwanted, unclaimed)", "_ = unclaimed", "have an owner"},
}

func (b plantedBug) path() string { return filepath.Join("..", b.file) }

// mutant is the file's text with the bug in it.
func (b plantedBug) mutant(t *testing.T) []byte {
	t.Helper()
	source, err := os.ReadFile(b.path())
	if err != nil {
		t.Fatal(err)
	}
	if count := strings.Count(string(source), b.right); count != 1 {
		t.Fatalf("%s has %q %d times, not once: plant this bug anew", b.path(), b.right, count)
	}
	return []byte(strings.Replace(string(source), b.right, b.wrong, 1))
}

// An edit that moves a bug's place fails here, and not only in the integration tests.
func TestEveryPlantedBugHasItsPlace(t *testing.T) {
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) { bug.mutant(t) })
	}
}
