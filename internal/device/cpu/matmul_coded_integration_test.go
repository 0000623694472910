//go:build integration

package cpu

import (
	"fmt"
	"io"
	"testing"

	"baton/internal/device"
	"baton/internal/model/hub"
	"baton/internal/model/weights"
)

func TestIntegrationTrainedWeightsTakeTwelveBits(t *testing.T) {
	r := newRig(t, "", 2)
	set := must(weights.Open(must(hub.Fetch(t.Context(), "HuggingFaceTB/SmolLM2-135M-Instruct", hub.Options{}))))
	defer func() { _ = set.Close() }() // only read
	sources := []device.Source{must(set.Source("model.embed_tokens.weight", 49152, 576))}
	for layer := range 30 {
		for module, shape := range map[string][]int{
			"self_attn.q": {576, 576}, "self_attn.k": {192, 576}, "self_attn.v": {192, 576}, "self_attn.o": {576, 576},
			"mlp.gate": {1536, 576}, "mlp.up": {1536, 576}, "mlp.down": {576, 1536},
		} {
			sources = append(sources, must(set.Source(fmt.Sprintf("model.layers.%d.%s_proj.weight", layer, module), shape...)))
		}
	}
	values, bytes := 0, 0
	for _, source := range sources {
		w := must(r.LoadMatrix(source))
		s := r.matrices[w.Handle-1].sections[0]
		values, bytes = values+w.In*w.Out, bytes+s.size()
		got, want, raw := make([]float32, w.In), make([]float32, w.In), must(io.ReadAll(io.NewSectionReader(source.Data, 0, 1<<40)))
		for output := 0; output < w.Out; output += 7 {
			s.column(got, r.kernels, output)
			widen(want, raw[2*output*w.In:][:2*w.In], device.BF16)
			sameBits(t, source.Name, got, want)
		}
	}
	bits := 8 * float64(bytes) / float64(values)
	if t.Logf("%.3f bits a weight", bits); r.kernels.HasBF12() && bits > 12.2 {
		t.Error("that is too many")
	}
}
