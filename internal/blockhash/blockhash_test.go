package blockhash

import (
	"slices"
	"testing"
)

func TestHashesAreThoseOfTensorRTLLM(t *testing.T) {
	for _, c := range []struct {
		first, last    int32
		tokensPerBlock int
		salt           string
		want           []uint64
	}{
		{1, 1, 4, "", nil},
		{1, 5, 4, "", []uint64{924206229973855}},
		{1, 11, 4, "", []uint64{924206229973855, 2728178455351807326, 477185028293711010}},
		{1000, 1064, 32, "", []uint64{10007796145622571252, 12240282022063672032}},
		{1, 5, 4, "tenant-a", []uint64{8961321873627678067}},
	} {
		var prompt []int32
		for id := c.first; id <= c.last; id++ {
			prompt = append(prompt, id)
		}
		if got := Prompt(prompt, c.tokensPerBlock, c.salt); !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
