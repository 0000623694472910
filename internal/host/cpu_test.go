package host

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestThisMachine(t *testing.T) {
	cpus := slices.Concat(Cores()...)
	if n := Parallelism(); n < 1 || n > len(Cores()) || len(cpus) > runtime.NumCPU() {
		t.Errorf("parallelism %d on cores %v, with %d CPUs", n, Cores(), runtime.NumCPU())
	}
	if free, err := FreeMemory(); err != nil || free <= 0 {
		t.Errorf("FreeMemory() = %d, %v", free, err)
	}
}

func TestParseCPUList(t *testing.T) {
	for list, want := range map[string][]int{
		"0": {0}, "4-6,1": {4, 5, 6, 1}, " 0 - 1 , 8 ": {0, 1, 8},
		"": nil, "1,": nil, "-1": nil, "2-1": nil, "1-2-3": nil, "0-2,1": nil, "a": nil, "0-999999999": nil,
	} {
		if got, err := ParseCPUList(list); !slices.Equal(got, want) || (err == nil) != (want != nil) {
			t.Errorf("ParseCPUList(%q) = %v, %v; want %v", list, got, err, want)
		}
	}
}

// FuzzParseCPUList checks that an accepted list means the same when spelled out.
func FuzzParseCPUList(f *testing.F) {
	f.Add("0-3,8")
	f.Fuzz(func(t *testing.T, list string) {
		cpus, err := ParseCPUList(list)
		if err != nil {
			return
		}
		spelled := strings.ReplaceAll(strings.Trim(fmt.Sprint(cpus), "[]"), " ", ",")
		if again, err := ParseCPUList(spelled); err != nil || !slices.Equal(again, cpus) || slices.Min(cpus) < 0 {
			t.Errorf("%q is %v, but %q is %v, %v", list, cpus, spelled, again, err)
		}
	})
}
