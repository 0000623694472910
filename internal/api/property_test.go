package api

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// checkAccepted holds what must be true of every request that the parser lets through.
func checkAccepted(t *testing.T, r *Request, body []byte) {
	t.Helper()
	switch {
	case !(r.Temperature >= 0 && r.TopP > 0 && r.TopP <= 1 && r.RepetitionPenalty > 0),
		min(r.TopK, r.MaxTokens, r.MinTokens, r.Alternatives, r.KeepLastTokens) < 0, r.Alternatives > MaxAlternatives,
		r.Choices < 1, r.Drawn < r.Choices, r.Drawn > MaxChoices, len(r.Prompts) == 0, len(r.Prompts)*r.Drawn > MaxSequences,
		slices.ContainsFunc(r.Prompts, func(p Prompt) bool { return p.IDs != nil && len(p.IDs) == 0 }):
		t.Fatalf("out of range: %+v", r)
	}
	if streaming, err := ParseStreaming(body); err != nil || streaming != r.Streaming {
		t.Fatalf("the router reads streaming as %+v, %v; a worker as %+v", streaming, err, r.Streaming)
	}
	if prompts, n, err := SplitPrompts(body); r.Endpoint == Completions && (err != nil || len(prompts) != len(r.Prompts) || n != r.Choices) {
		t.Fatalf("the router reads %d prompts and n %d, %v; a worker %d and %d", len(prompts), n, err, len(r.Prompts), r.Choices)
	}
}

func membersOf(object string) (members []string) {
	for key, value := range gjson.Parse(object).ForEach {
		members = append(members, key.Raw+":"+value.Raw)
	}
	return members
}

func objectOf(members []string) string { return "{" + strings.Join(members, ",") + "}" }

func TestOrderOfFieldsDoesNotMatter(t *testing.T) {
	random, members := rand.New(rand.NewPCG(1, 2)), membersOf(everyChatField)
	want := mustParse(t, Chat, everyChatField)
	for range 200 {
		random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
		if got := mustParse(t, Chat, objectOf(members)); !reflect.DeepEqual(got, want) {
			t.Fatalf("%s\n got %+v\nwant %+v", objectOf(members), got, want)
		}
	}
}

// Any value in any field is either sound or refused, and a value of the wrong type is blamed on its field.
func TestStrayValuesAreSoundOrNamed(t *testing.T) {
	strays := []string{`null`, `true`, `0`, `-1`, `1.5`, `129`, `1e400`, `18446744073709551616`, `""`, `"a"`, `[]`, `[[]]`, `[null]`, `["a"]`, `{}`, `{"a":1}`}
	kindOf := func(raw string) byte { return strings.NewReplacer("f", "t", "-", "0").Replace(raw[:1])[0] }
	random := rand.New(rand.NewPCG(3, 4))
	for range 3000 {
		members := membersOf(everyChatField)
		i, stray := random.IntN(len(members)), strays[random.IntN(len(strays))]
		key, good, _ := strings.Cut(members[i], ":")
		members[i] = key + ":" + stray
		body := []byte(objectOf(members))
		r, err := ParseRequest(Chat, body)
		bothNumbers := gjson.Parse(good).Type == gjson.Number && gjson.Parse(stray).Type == gjson.Number
		if stray != "null" && !bothNumbers && kindOf(stray) != kindOf(good) && key != `"stop"` {
			if e, ok := errors.AsType[*Error](err); !ok || !strings.HasPrefix(e.Param, strings.Trim(key, `"`)) {
				t.Fatalf("%s gives %v", members[i], err)
			}
		} else if err == nil {
			checkAccepted(t, r, body)
		}
	}
}

func TestRangesAreExact(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for name, bounds := range map[string][2]float64{
		"min_p": {0, 1}, "top_p_min": {0, 1}, "priority": {0, 1}, "presence_penalty": {-2, 2}, "frequency_penalty": {-2, 2}, "repetition_penalty": {1e-6, 1e6},
	} {
		values := []float64{bounds[0], bounds[1], math.Nextafter(bounds[0], -9), math.Nextafter(bounds[1], 1e9)}
		for range 50 {
			values = append(values, 2*random.NormFloat64())
		}
		for _, value := range values {
			_, err := ParseRequest(Completions, []byte(completion(fmt.Sprintf(",%q:%v", name, value))))
			if inside := bounds[0] <= value && value <= bounds[1]; inside != (err == nil) {
				t.Errorf("%s %v gives %v", name, value, err)
			}
		}
	}
}

func TestPackedIDsRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	var ids []int32
	for range 50 {
		ids = append(ids, random.Int32())
		if got, err := UnpackIDs(PackIDs(ids)); err != nil || !slices.Equal(got, ids) {
			t.Fatalf("%v reads back as %v, %v", ids, got, err)
		}
	}
}
