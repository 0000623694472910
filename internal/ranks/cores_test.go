package ranks

import (
	"fmt"
	"strings"
	"testing"

	"baton/internal/host"
)

func TestRanksDivideTheMachine(t *testing.T) {
	four := machine{cores: []host.Core{{0, 4}, {1, 5}, {2, 6}, {3, 7}}, parallelism: 4, canPin: true}
	interleaved, quota := four, four
	interleaved.nodes, quota.parallelism = [][]int{{0, 2, 4, 6}, {1, 3, 5, 7}}, 2
	for name, c := range map[string]struct {
		machine        machine
		ranks, threads int
		cores          []int
		want           string // for each rank: threads, pinned cores, spin, and the CPUs of its nodes
	}{
		"all cores":           {four, 2, 0, nil, "{2 [0 1] true []} {2 [2 3] true []}"},
		"a core is left over": {four, 3, 0, nil, "{1 [0] true []} {1 [1] true []} {1 [2 3] true []}"},
		"NUMA nodes":          {interleaved, 2, 0, nil, "{2 [0 2] true [0 2 4 6]} {2 [1 3] true [1 3 5 7]}"},
		"few threads":         {interleaved, 2, 1, nil, "{1 [] true [0 2 4 6]} {1 [] true [1 3 5 7]}"},
		"too many threads":    {four, 2, 3, nil, "{3 [] false []} {3 [] false []}"},
		"a quota":             {quota, 2, 0, nil, "{1 [] true []} {1 [] true []}"},
		"chosen cores":        {four, 2, 0, []int{3, 1}, "{1 [3] true []} {1 [1] true []}"},
		"too few chosen":      {four, 2, 0, []int{3}, "{1 [] false []} {1 [] false []}"},
		"too many ranks":      {quota, 3, 0, nil, "{1 [] false []} {1 [] false []} {1 [] false []}"},
	} {
		var seats []string
		for index := range c.ranks {
			seats = append(seats, fmt.Sprint(c.machine.seat(index, c.ranks, c.threads, c.cores)))
		}
		if got := strings.Join(seats, " "); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
