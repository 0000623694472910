package host

import (
	"fmt"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

func TestNodesWithoutCPUsAreLeftOut(t *testing.T) {
	nodes := readNodes(fstest.MapFS{
		"sys/devices/system/node/online":        {Data: []byte("0-1,4\n")},
		"sys/devices/system/node/node0/cpulist": {Data: []byte("0-1,4\n")},
		"sys/devices/system/node/node1/cpulist": {Data: []byte("\n")},
		"sys/devices/system/node/node4/cpulist": {Data: []byte("2-3\n")},
	})
	if got := fmt.Sprint(nodes); got != "[[0 1 4] [2 3]]" {
		t.Errorf("got %s", got)
	}
}

func TestConfineNarrowsTheCoresOfTheProcess(t *testing.T) {
	var all []int
	var before unix.CPUSet
	for _, core := range Cores() {
		all = append(all, core...)
	}
	for _, cpu := range all {
		before.Set(cpu)
	}
	t.Cleanup(func() { _ = setAffinity(&before) })
	last := all[len(all)-1]
	if err := Confine([]int{last, maxCPU}); err != nil || fmt.Sprint(Cores()) != fmt.Sprint([]Core{{last}}) {
		t.Errorf("the cores are %v, and the error %v", Cores(), err)
	}
}
