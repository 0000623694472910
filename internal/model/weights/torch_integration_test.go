//go:build integration

package weights

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

const saveEachWay = `
import os, sys, torch
layer = torch.nn.Linear(3, 2)
layer.weight.data = torch.arange(6.0).view(2, 3)
view = torch.arange(100_000.0)[70_000:70_006].sub_(70_000).view(2, 3)
many = {str(i): torch.zeros(1) for i in range(1100)}
for name, value, protocol in [
    ("state", layer.state_dict(), 2), ("protocol4", layer.state_dict(), 4), ("parameters", dict(layer.named_parameters()), 2),
    ("view", {"weight": view}, 2), ("half", many | {"weight": view.half()}, 2), ("bfloat16", {"weight": view.bfloat16()}, 2),
]:
    os.mkdir(f"{sys.argv[1]}/{name}")
    torch.save(value, f"{sys.argv[1]}/{name}/pytorch_model.bin", pickle_protocol=protocol)
`

func TestIntegrationWhatTorchSavesIsRead(t *testing.T) {
	dir := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), os.Getenv("BATON_TEST_PYTHON"), "-c", saveEachWay, dir).CombinedOutput(); err != nil {
		t.Fatalf("run PyTorch with BATON_TEST_PYTHON: %v\n%s", err, out)
	}
	for _, name := range []string{"state", "protocol4", "parameters", "view", "half", "bfloat16"} {
		set, err := Open(filepath.Join(dir, name, TorchFile))
		must(t, err)
		source, err := set.Source("weight", 2, 3)
		must(t, err)
		source.Shape = []int{6}
		if got, err := Floats(source); err != nil || !slices.Equal(got, []float32{0, 1, 2, 3, 4, 5}) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
		must(t, set.Close())
	}
}
