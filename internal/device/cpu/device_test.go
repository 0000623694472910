package cpu

import (
	"bytes"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestNewPicksTheBestSet(t *testing.T) {
	sets := KernelSets()
	t.Log("this CPU has", sets)
	want := device.Info{Kernels: sets[0], Numerics: kernel.Numerics, Layout: kernel.Supported()[0].Layout(), Tuned: len(sets) > 1, Threads: 2}
	if got := newRig(t, "auto", 2).Info(); got != want || sets[len(sets)-1] != "portable" {
		t.Errorf("got %+v from %v", got, sets)
	}
}

func TestNewRefusesBadOptions(t *testing.T) {
	for want, options := range map[string]Options{
		"choose from auto, " + strings.Join(KernelSets(), ", "): {Kernels: "sse9"},
		"threads is -1":     {Threads: -1},
		"threads is 100000": {Threads: 100000},
	} {
		if _, err := New(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", options, err, want)
		}
	}
}

func TestAFailingSetIsSkippedUnlessForced(t *testing.T) {
	sets := []*kernel.Set{{Name: "broken"}, kernel.Portable}
	check := func(s *kernel.Set) error {
		if s.Name == "broken" {
			return errors.New("wrong sum")
		}
		return nil
	}
	var logged bytes.Buffer
	log := slog.New(slog.NewTextHandler(&logged, nil))
	if got, err := chooseKernels(sets, "", check, log); got != kernel.Portable || !strings.Contains(logged.String(), "wrong sum") {
		t.Errorf("got %v, %v, and logged %q", got, err, logged.String())
	}
	if _, err := chooseKernels(sets, "broken", check, log); err == nil || !strings.Contains(err.Error(), "portable") {
		t.Errorf("forcing a failing set gave %v", err)
	}
}

func TestStepsAllocateNothing(t *testing.T) {
	eachSet(t, func(t *testing.T, r *rig) {
		const size, vocabulary = 16, 301
		s := r.sequence(1, 2, size, 2*spanLength+30)
		p := r.page(s, 32)
		p.store(0, s.length)
		source, _ := r.source(device.BF16, vocabulary, 2*size)
		table, rope := must(r.LoadMatrix(source)), must(r.NewRope(make([]float32, size/2)))
		weight, factors := r.randomVector(2 * size)
		bias, _ := r.randomVector(vocabulary)
		for _, rows := range []int{1, effort(10, 120)} {
			x, y, logits := r.output(rows, 2*size), r.output(rows, 2*size), r.output(rows, vocabulary)
			ids, out, segments := make([]int32, rows), make([]device.Token, rows), p.segment(s.length-rows, s.length)
			how := slices.Repeat([]device.Sampling{{Temperature: 1, TopK: 9, TopP: 0.9, LogProbs: true, Alternatives: 5}}, rows)
			wire, last := make([]byte, 4*size), device.CacheRange{Layer: testLayer, To: 1, Blocks: p.blocks}
			allocations := testing.AllocsPerRun(5, func() {
				r.Embed(x, table, ids)
				r.RMSNorm(y, x, weight, 1e-5)
				r.LayerNorm(y, y, weight, weight, 1e-5)
				r.Rotate(y, rope, ids)
				r.StoreKV(p.cache, testLayer, y.ColRange(0, size), y.ColRange(size, 2*size), segments)
				r.Attend(x, y, p.cache, testLayer, segments, 0.25)
				r.Gate(x, y, device.Activation{})
				r.Scale(x, factors[:1])
				r.GELU(x)
				r.Add(x, y)
				r.Gather(y, x, ids)
				r.MatMul(logits, y, table, bias)
				r.MatMulAdd(logits, x, table, device.Vector{})
				r.Sample(out, logits, how)
				r.ReadKV(wire, p.cache, last)
				r.WriteKV(p.cache, last, wire)
			})
			if allocations > 0 {
				t.Errorf("a step of %d rows allocates %g times", rows, allocations)
			}
		}
	})
}

func TestMisfitsPanic(t *testing.T) {
	r := newRig(t, "", 1)
	source, _ := r.source(device.BF16, 5, 8)
	w, p := must(r.LoadMatrix(source)), r.page(r.sequence(1, 1, 8, 4), 4)
	x, one := r.output(1, 8), p.k.RowRange(0, 1)
	for name, misfit := range map[string]func(){
		"output width":    func() { r.MatMul(r.output(1, 6), x, w, device.Vector{}) },
		"rows beyond end": func() { r.GELU(x.RowRange(0, 9)) },
		"token id":        func() { r.Embed(x, w, []int32{5}) },
		"layer":           func() { r.StoreKV(p.cache, 2, one, one, p.segment(0, 1)) },
		"position":        func() { r.StoreKV(p.cache, 0, one, one, p.segment(4, 5)) },
		"block":           func() { r.StoreKV(p.cache, 0, one, one, []device.Segment{{Rows: 1, Blocks: []int32{1}}}) },
		"short wire":      func() { r.ReadKV(make([]byte, 31), p.cache, device.CacheRange{To: 1, Blocks: p.blocks}) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("no panic")
				}
			}()
			misfit()
		})
	}
}
