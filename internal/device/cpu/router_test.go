package cpu

import (
	"math"
	"slices"
	"testing"

	"baton/internal/device"
)

// weightsOf routes one row, and gives the weight that each expert's output gets.
func (r *rig) weightsOf(routing device.Routing, logits, bias []float32) []float32 {
	experts := len(logits)
	routing.Experts = experts
	router, choiceBias := must(r.NewRouter(routing, 1)), device.Vector{}
	if bias != nil {
		choiceBias, _ = r.randomVector(experts)
		copy(r.vector(choiceBias), bias)
	}
	routed := r.output(routing.Chosen, experts)
	r.Dispatch(routed, r.tensor(experts, slices.Repeat([]float32{1}, experts)), r.tensor(experts, logits), choiceBias, router)
	for expert := range experts { // each keeps only its own column
		for row := r.ExpertRow(router, expert); row < r.ExpertRow(router, expert+1); row++ {
			clear(r.Row(routed, row)[:expert])
			clear(r.Row(routed, row)[expert+1:])
		}
	}
	sum := r.tensor(experts, make([]float32, experts))
	r.Combine(sum, routed, router)
	return r.values(sum)
}

func logs(values ...float32) []float32 {
	for i, v := range values {
		values[i] = float32(math.Log(float64(v)))
	}
	return values
}

func TestRouting(t *testing.T) {
	plain, sigmoid := device.Routing{Chosen: 2, Scale: 1}, device.Routing{Chosen: 1, Scale: 1, Sigmoid: true}
	grouped := device.Routing{Chosen: 2, Scale: 1, Groups: 3, ChosenGroups: 1, PerGroup: 1}
	eachSet(t, func(t *testing.T, r *rig) {
		for name, c := range map[string]struct {
			routing            device.Routing
			logits, bias, want []float32
		}{
			"softmax":               {plain, logs(1, 4, 2, 3), nil, []float32{0, 0.4, 0, 0.3}},
			"normalized and scaled": {device.Routing{Chosen: 2, Scale: 7, Normalize: true}, logs(1, 4, 2, 3), nil, []float32{0, 4, 0, 3}},
			"ties go to low ids":    {plain, logs(1, 1, 2, 1), nil, []float32{0.2, 0, 0.4, 0}},
			"saturated scores":      {sigmoid, []float32{50, 200, -200}, nil, []float32{0, 1, 0}},
			"a bias only chooses":   {sigmoid, logs(1, 3, 4), []float32{0, 0.1, 0}, []float32{0, 0.75, 0}},
			"weighed inputs":        {device.Routing{Chosen: 1, Scale: 1, Sigmoid: true, WeighInputs: true}, logs(1, 3), nil, []float32{0, 0.75}},
			"groups by their best":  {grouped, logs(5, 5, 1, 2, 1, 6), nil, []float32{0, 0, 0, 0, 0.05, 0.3}},
			"groups by two": {
				device.Routing{Chosen: 2, Scale: 1, Groups: 3, ChosenGroups: 1, PerGroup: 2},
				logs(1, 6, 5, 5, 1, 2), make([]float32, 6), []float32{0, 0, 0.25, 0.25, 0, 0},
			},
		} {
			got := r.weightsOf(c.routing, c.logits, c.bias)
			if !slices.EqualFunc(got, c.want, func(a, b float32) bool { return near(a, float64(b), 1e-5) }) {
				t.Errorf("%s: got %v, want %v", name, got, c.want)
			}
		}
		if got := r.weightsOf(grouped, slices.Repeat([]float32{nan}, 6), nil); len(got) != 6 {
			t.Errorf("logits that are not numbers gave %v", got)
		}
	})
}

func (r *rig) randomStack(count, in, out int) (device.Stack, []device.Matrix, []device.Vector) {
	matrices, biases := make([]device.Matrix, count), make([]device.Vector, count)
	for i := range matrices {
		source, _ := r.source(dtypes[i%len(dtypes)], out, in)
		matrices[i] = must(r.LoadMatrix(source))
		biases[i], _ = r.randomVector(out)
	}
	return must(r.NewStack(matrices, biases)), matrices, biases
}

func TestExpertsHaveTheBitsOfLoneProductsAndAllocateNothing(t *testing.T) {
	const rows, experts, chosen, in, out, first = 19, 7, 3, 40, 37, 2
	eachSet(t, func(t *testing.T, r *rig) {
		stack, matrices, biases := r.randomStack(experts-first, in, out)
		router := must(r.NewRouter(device.Routing{Experts: experts, Chosen: chosen, Scale: 1}, rows))
		x, logits := r.tensor(in, r.normal(rows*in, 1)), r.tensor(experts, r.normal(rows*experts, 1))
		routed, got, want, sum := r.output(rows*chosen, in), r.output(rows*chosen, out), r.output(rows*chosen, out), r.output(rows, out)
		if allocations := testing.AllocsPerRun(2, func() {
			r.Dispatch(routed, x, logits, device.Vector{}, router)
			r.MatMulExperts(got, routed, stack, router, first)
			r.Combine(sum, got, router)
		}); allocations > 0 {
			t.Errorf("%g allocations", allocations)
		}
		for i, w := range matrices {
			for row := r.ExpertRow(router, first+i); row < r.ExpertRow(router, first+i+1); row++ {
				r.MatMul(want.RowRange(row, row+1), routed.RowRange(row, row+1), w, biases[i])
			}
		}
		sameBits(t, "experts", r.values(got), r.values(want))
	})
}

func TestHeadsHaveTheBitsOfLoneProducts(t *testing.T) {
	const rows, heads, in, out = 5, 3, 9, 21
	eachSet(t, func(t *testing.T, r *rig) {
		stack, matrices, biases := r.randomStack(heads, in, out)
		for _, rest := range []int{0, 4} {
			x := r.tensor(heads*(in+rest), r.normal(rows*heads*(in+rest), 1))
			got, want := r.output(rows, heads*(out+rest)), r.output(rows, heads*(out+rest))
			r.MatMulHeads(got, x, stack)
			for head, w := range matrices {
				from, to := head*(in+rest), head*(out+rest)
				r.MatMul(want.ColRange(to, to+out), x.ColRange(from, from+in), w, biases[head])
				for row := range rows {
					copy(r.Row(want, row)[to+out:], r.Row(x, row)[from+in:][:rest])
				}
			}
			sameBits(t, "heads", r.values(got), r.values(want))
		}
	})
}
