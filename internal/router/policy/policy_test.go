package policy

import (
	"strings"
	"testing"
)

func TestRoundRobin(t *testing.T) {
	for _, c := range []struct{ workers, avoid, want string }{
		{"abc", "", "abcabc"},
		{"abc", "b", "acacac"},
		{"abc", "c", "ababab"},
		{"a", "a", "aaaaaa"},
	} {
		var candidates []Candidate
		for _, address := range c.workers {
			candidates = append(candidates, Candidate{Address: string(address)})
		}
		var policy RoundRobin
		var got strings.Builder
		for range c.want {
			got.WriteString(candidates[policy.Pick(candidates, c.avoid)].Address)
		}
		if got.String() != c.want {
			t.Errorf("%s without %q: got %s, want %s", c.workers, c.avoid, got.String(), c.want)
		}
	}
}
