package e2e

import (
	"os/exec"
	"strings"
	"testing"
)

func TestImportsPointDown(t *testing.T) {
	const root = "baton/internal/"
	engineAndBelow := []string{"engine", "model", "device", "kvcache", "transfer", "ranks"}
	// A name covers its sub-packages. The hub client is HTTP, but model does not import it.
	for importer, forbidden := range map[string][]string{
		"router/...": append([]string{"worker"}, engineAndBelow...),
		"engine/...": {"worker", "router", "api", "text", "net/http"},
		"model/...":  {"worker", "router", "api", "engine"},
		"device/...": {"worker", "router", "api", "engine", "model"},
		"kvcache":    {"engine", "model", "device/cpu", "net"},
	} {
		listing, err := exec.CommandContext(t.Context(), "go", "list", "-deps", root+importer).CombinedOutput()
		if err != nil || !strings.Contains(string(listing), root) {
			t.Fatalf("go list %s: %v\n%s", importer, err, listing)
		}
		for imported := range strings.FieldsSeq(string(listing)) {
			for _, name := range forbidden {
				if strings.HasPrefix(strings.TrimPrefix(imported, root)+"/", name+"/") {
					t.Errorf("%s depends on %s", importer, imported)
				}
			}
		}
	}
}
