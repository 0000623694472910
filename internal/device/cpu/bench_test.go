package cpu

import (
	"flag"
	"fmt"
	"math"
	"testing"
	"time"

	"baton/internal/device"
)

var (
	benchKernels = flag.String("kernels", "auto", "the kernel set of the benchmarks")
	benchThreads = flag.Int("threads", 0, "the threads of the benchmarks")
)

// modelShape has only enough layers for its weights to outgrow an L3 cache.
type modelShape struct {
	name                                        string
	layers, hidden, mlp, heads, group, headSize int
}

var benchShapes = []modelShape{{"small", 30, 576, 1536, 3, 3, 64}, {"1B", 2, 2048, 8192, 8, 4, 64}}

func benchRig(b *testing.B) *rig { return newRig(b, *benchKernels, *benchThreads) }

func (r *rig) randomTensor(rows, cols int) device.Tensor {
	t := must(r.NewTensor(rows, cols))
	for i := range rows {
		copy(r.Row(t, i), r.normal(cols, 1))
	}
	return t
}

// fastest reports rates from the fastest iteration, which other work on the
// machine disturbed least.
func fastest(b *testing.B, flops, bytes int, run func()) {
	best := time.Duration(math.MaxInt64)
	for b.Loop() {
		start := time.Now()
		run()
		best = min(best, time.Since(start))
	}
	if flops > 0 {
		b.ReportMetric(float64(flops)/float64(best), "GFLOP/s")
	}
	b.ReportMetric(float64(bytes)/float64(best), "GB/s")
}

func BenchmarkMatMul(b *testing.B) {
	for _, m := range benchShapes {
		b.Run(m.name, func(b *testing.B) {
			r := benchRig(b)
			var weights []device.Matrix
			values := 0
			for _, s := range [][]int{
				{m.heads * (m.group + 2) * m.headSize, m.hidden}, {m.hidden, m.hidden}, {2 * m.mlp, m.hidden}, {m.hidden, m.mlp},
			} {
				source, _ := r.source(device.BF16, s...)
				for range m.layers {
					weights = append(weights, must(r.LoadMatrix(source)))
					values += s[0] * s[1]
				}
			}
			inputs, outputs := map[int]device.Tensor{}, map[int]device.Tensor{}
			for _, w := range weights {
				if inputs[w.In].Rows == 0 || outputs[w.Out].Rows == 0 {
					inputs[w.In], outputs[w.Out] = r.randomTensor(512, w.In), must(r.NewTensor(512, w.Out))
				}
			}
			for _, rows := range []int{1, 2, 5, 16, 64, 512} {
				b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) {
					fastest(b, 2*rows*values, 2*values, func() {
						for i := range weights {
							w := weights[i%4*m.layers+i/4]
							r.MatMul(outputs[w.Out].RowRange(0, rows), inputs[w.In].RowRange(0, rows), w, device.Vector{})
						}
					})
				})
			}
		})
	}
}

func BenchmarkLoadMatrix(b *testing.B) {
	source, values := benchRig(b).source(device.BF16, 49152, 576)
	fastest(b, 0, 2*len(values), func() {
		d := must(New(Options{Kernels: *benchKernels, Threads: *benchThreads}))
		must(d.LoadMatrix(source))
		if err := d.Close(); err != nil {
			b.Fatal(err)
		}
	})
}

// workload is the last rows of some sequences of one length.
type workload struct{ sequences, rows, length int }

func (w workload) String() string { return fmt.Sprintf("%dx%d_of_%d", w.sequences, w.rows, w.length) }

func BenchmarkSample(b *testing.B) {
	r := benchRig(b)
	for _, deviation := range []float64{4, 0.5} {
		logits := r.tensor(49152, r.normal(49152, deviation))
		for _, c := range []struct {
			name string
			how  device.Sampling
		}{
			{"greedy", device.Sampling{TopP: 1}},
			{"temperature", device.Sampling{Temperature: 0.8, TopP: 1}},
			{"top_k", device.Sampling{Temperature: 0.8, TopK: 50, TopP: 0.9}},
			{"top_p", device.Sampling{Temperature: 0.8, TopP: 0.9}},
			{"logprobs", device.Sampling{TopP: 1, LogProbs: true, Alternatives: 5}},
		} {
			b.Run(fmt.Sprintf("deviation=%v/%s", deviation, c.name), func(b *testing.B) {
				out, how := make([]device.Token, 1), []device.Sampling{c.how}
				fastest(b, 0, 4*logits.Cols, func() { r.Sample(out, logits, how) })
			})
		}
	}
}

// BenchmarkStep runs the operations of a Llama of the small shape, so it shows
// what hand-offs and small operations add to the products.
func BenchmarkStep(b *testing.B) {
	const vocabulary = 49152
	r, m := benchRig(b), benchShapes[0]
	kvWidth := m.heads * m.headSize
	load := func(copies, out, in int) (weights []device.Matrix) {
		source, _ := r.source(device.BF16, out, in)
		for range copies {
			weights = append(weights, must(r.LoadMatrix(source)))
		}
		return weights
	}
	qkvWeights, outWeights := load(m.layers, m.hidden+2*kvWidth, m.hidden), load(m.layers, m.hidden, m.hidden)
	upWeights, downWeights := load(m.layers, 2*m.mlp, m.hidden), load(m.layers, m.hidden, m.mlp)
	table, rope := load(1, vocabulary, m.hidden)[0], must(r.NewRope(r.normal(m.headSize/2, 1)))
	norm, _ := r.randomVector(m.hidden)
	for _, c := range []workload{{1, 1, 128}, {16, 1, 128}, {1, 512, 512}} {
		b.Run(c.String(), func(b *testing.B) {
			rows := c.sequences * c.rows
			cache, segments := r.interleavedCache(m, device.KVBF16, m.layers, c)
			tensor := func(cols int) device.Tensor { return must(r.NewTensor(rows, cols)) }
			x, h, qkv, up := tensor(m.hidden), tensor(m.hidden), tensor(m.hidden+2*kvWidth), tensor(2*m.mlp)
			gate, logits := up.ColRange(0, m.mlp), must(r.NewTensor(c.sequences, vocabulary))
			ids, out, how := make([]int32, rows), make([]device.Token, c.sequences), make([]device.Sampling, c.sequences)
			for b.Loop() {
				r.Embed(x, table, ids)
				for layer := range m.layers {
					r.RMSNorm(h, x, norm, 1e-5)
					r.MatMul(qkv, h, qkvWeights[layer], device.Vector{})
					r.Rotate(qkv.ColRange(0, m.hidden+kvWidth), rope, ids)
					r.StoreKV(cache, layer, qkv.ColRange(m.hidden, m.hidden+kvWidth), qkv.ColRange(m.hidden+kvWidth, qkv.Cols), segments)
					r.Attend(h, qkv.ColRange(0, m.hidden), cache, layer, segments, 0.125)
					r.MatMulAdd(x, h, outWeights[layer], device.Vector{})
					r.RMSNorm(h, x, norm, 1e-5)
					r.MatMul(up, h, upWeights[layer], device.Vector{})
					r.Gate(gate, up.ColRange(m.mlp, up.Cols), device.Activation{})
					r.MatMulAdd(x, gate, downWeights[layer], device.Vector{})
				}
				r.MatMul(logits, x.RowRange(0, c.sequences), table, device.Vector{})
				r.Sample(out, logits, how)
			}
			b.ReportMetric(float64(rows*b.N)/b.Elapsed().Seconds(), "tokens/s")
		})
	}
}
