//go:build integration

package simulation

import (
	"encoding/json/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Each bug is planted in a copy of a real file, which only that run of the simulation is built with.
func TestIntegrationPlantedBugsAreCaught(t *testing.T) {
	const holdsFile = "engine/holds.go"
	for _, bug := range []struct{ name, file, right, wrong, symptom string }{
		{"a cancelled sequence loses blocks that are being written", "engine/scheduler/scheduler.go",
			"done && !seq.inUse() {\n\t\ts.free(seq, done)", "done {\n\t\ts.free(seq, done)", "wrong answer|have an owner|panic"},
		{"a sequence that is cancelled in a step keeps its blocks", "engine/scheduler/scheduler.go",
			"cancelled && !seq.inUse() {\n\t\ts.free(seq, done)", "cancelled && !seq.inUse() {\n\t\ts.leave(seq, done)", "have an owner"},
		{"a fork does not get the end of its prompt", "kvcache/table.go", "rest > 0 {", "rest > 1 {", "wrong answer"},
		{"a lease does not end on time", "kvcache/leases.go", "end.After(now)", "!end.Before(now)", "outlives its lease"},
		{"a stream is resumed under other weights", "router/failover/fleet.go", " && w.Fingerprint == c.author.Fingerprint", "", "wrong answer"},
		{"a request may kill one worker too many", "router/failover/course.go", ">= MaxDeaths", "> MaxDeaths", "deaths without a token"},
		{"a released hold keeps its blocks", holdsFile, "h.unwanted = append(h.unwanted, unclaimed)", "_ = unclaimed", "have an owner"},
	} {
		t.Run(bug.name, func(t *testing.T) {
			overlay := plant(t, filepath.Join("..", bug.file), bug.right, bug.wrong)
			simulation := "."
			if bug.file == holdsFile {
				simulation = "../engine"
			}
			output, err := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", overlay, "-run", "TestSimulation", simulation).CombinedOutput()
			verdict := regexp.MustCompile(`simulation_test.go:\d+: .*(` + bug.symptom + `).*`).Find(output)
			if err == nil || verdict == nil {
				t.Fatalf("the simulation did not report %q:\n%s", bug.symptom, output)
			}
			t.Logf("%s", verdict)
		})
	}
}

// plant returns the file that go test takes for -overlay.
func plant(t *testing.T, file, right, wrong string) string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	source, err := os.ReadFile(file)
	check(err)
	if count := strings.Count(string(source), right); count != 1 {
		t.Fatalf("%s has %q %d times, not once: plant this bug anew", file, right, count)
	}
	dir := t.TempDir()
	mutant, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
	check(os.WriteFile(mutant, []byte(strings.Replace(string(source), right, wrong, 1)), 0o600))
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {file: mutant}})
	check(err)
	check(os.WriteFile(overlay, replacements, 0o600))
	return overlay
}
