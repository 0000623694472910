package testmodel_test

import (
	"os"
	"path/filepath"
	"testing"

	"baton/internal/testmodel"
)

func TestEveryModelHasAUsableReference(t *testing.T) {
	for _, name := range testmodel.All() {
		r := testmodel.Reference(t, name)
		if last := r.Prefixes[len(r.Prefixes)-1]; last.Length != len(r.Prompt) || last.IDs[0] != r.Greedy[0] {
			t.Errorf("%s: the last prefix %+v does not lead to %v", name, last, r.Greedy)
		}
		// A loose yardstick would let a wrong model pass.
		if mean, largest := r.BFloat16Distance(); mean <= 0 || mean > 0.1 || largest > 0.5 {
			t.Errorf("%s: bfloat16 is off by %g on average and %g at most", name, mean, largest)
		}
	}
}

func TestChangingACopyLeavesTheOriginal(t *testing.T) {
	if err := os.Truncate(filepath.Join(testmodel.Copy(t, "llama"), "config.json"), 0); err != nil {
		t.Fatal(err)
	}
	if data, err := os.ReadFile(filepath.Join(testmodel.Dir(t, "llama"), "config.json")); len(data) == 0 {
		t.Errorf("the original is gone: %v", err)
	}
}
