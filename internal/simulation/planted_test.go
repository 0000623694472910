//go:build integration

package simulation

import (
	"encoding/json/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

// Each bug is planted in a copy of a real file, which only that run of the simulation is built with.
func TestIntegrationPlantedBugsAreCaught(t *testing.T) {
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			overlay := plant(t, bug)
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
func plant(t *testing.T, bug plantedBug) string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	mutant, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
	check(os.WriteFile(mutant, bug.mutant(t), 0o600))
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {bug.path(): mutant}})
	check(err)
	check(os.WriteFile(overlay, replacements, 0o600))
	return overlay
}
