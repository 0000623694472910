package kernel

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// fenced is zeroed memory between two pages that fault when touched.
func fenced(t *testing.T) []byte {
	page := os.Getpagesize()
	region, err := unix.Mmap(-1, 0, 6*page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(region) })
	if err := unix.Mprotect(region[page:5*page], unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	return region[page : 5*page]
}

// The assertion is that nothing faults.
func TestKernelsStayWithinTheirSlices(t *testing.T) {
	a, b, c := fenced(t), fenced(t), fenced(t)
	for _, cut := range []func(memory []byte, bytes int) []byte{
		func(memory []byte, bytes int) []byte { return memory[:bytes] },
		func(memory []byte, bytes int) []byte { return memory[len(memory)-bytes:] },
	} {
		for _, s := range Supported() {
			for length := 1; length <= 70; length += 3 {
				for _, check := range vectorChecks {
					check.run(s, View[float32](cut(a, 4*length)), View[float32](cut(b, 4*length)))
				}
			}
			for _, format := range []Format{F32, F16, BF16, s.BF16Format()} {
				for rows := 1; rows <= Band+1; rows++ {
					const steps, panels = 3, checkPanels
					step, cols := s.StepBytes(format), panels*s.PanelWidth
					s.Multiply(&Product{
						Rows: rows, Steps: steps, Panels: panels, Accumulate: true,
						Dst: View[float32](cut(a, 4*rows*cols)), DstStride: cols, X: View[float32](cut(b, 4*rows*steps)), XStride: steps,
						W: cut(c, panels*steps*step), Format: format, StepBytes: step, PanelBytes: steps * step,
					})
				}
			}
		}
	}
}
