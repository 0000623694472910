package bench

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func readTrace(t *testing.T, text string, scale float64) Trace {
	t.Helper()
	trace, err := ReadTrace("t.jsonl", strings.NewReader(text), 0, scale)
	if err != nil {
		t.Fatal(err)
	}
	return trace
}

func meanAndDeviation(values []float64) (mean, deviation float64) {
	mean = spreadOf(values).Mean
	for _, v := range values {
		deviation += (v - mean) * (v - mean) / float64(len(values))
	}
	return mean, math.Sqrt(deviation)
}

func TestLengthsHaveTheirMeanAndDeviation(t *testing.T) {
	for text, want := range map[string][2]float64{"7": {7, 0}, "1-3": {2, math.Sqrt(2.0 / 3)}, "500~200": {500, 200}} {
		var length Length
		if err := length.Set(text); err != nil || length.String() != text {
			t.Fatalf("%s reads as %s: %v", text, length, err)
		}
		rng, values := stream(1, 0), make([]float64, 20000)
		for i := range values {
			values[i] = float64(length.draw(rng))
		}
		if mean, deviation := meanAndDeviation(values); math.Abs(mean-want[0]) > want[0]/50 || math.Abs(deviation-want[1]) > want[1]/30+1e-9 {
			t.Errorf("%s has mean %v and deviation %v", text, mean, deviation)
		}
	}
}

func TestGapsBetweenArrivalsAreExponential(t *testing.T) {
	all := uniform(20001, 1, 1).conversations(1, 0)
	if _, err := (Load{Rate: 4}).schedule(all); err != nil {
		t.Fatal(err)
	}
	var gaps []float64
	for i := range all[1:] {
		gaps = append(gaps, all[i+1].atSeconds-all[i].atSeconds)
	}
	mean, deviation := meanAndDeviation(gaps)
	if median := spreadOf(gaps).P50; math.Abs(mean-0.25) > 1e-9 || math.Abs(deviation-0.25) > 0.01 || math.Abs(median-0.25*math.Ln2) > 0.01 {
		t.Errorf("gaps have mean %v, deviation %v and median %v", mean, deviation, median)
	}
}

func TestAMixKeepsItsWeightsAndSharesItsPrefixes(t *testing.T) {
	s := Synthetic{Count: 12, Turns: 1, Prefixes: 2, PrefixTokens: 16}
	for _, class := range []string{"3:8:64", "1:500:4"} {
		if err := s.Mix.Set(class); err != nil {
			t.Fatal(err)
		}
	}
	shapes, prefixes, rests := map[[2]int]int{}, map[string]bool{}, map[string]bool{}
	for _, c := range s.conversations(3, 0) {
		text := strings.Fields(c.turns[0].prompt.String())
		shapes[[2]int{len(text), c.turns[0].outputTokens}]++
		prefixes[strings.Join(text[:16], " ")], rests[strings.Join(text[16:], " ")] = true, true
	}
	if !reflect.DeepEqual(shapes, map[[2]int]int{{24, 64}: 9, {516, 4}: 3}) || len(prefixes) != 2 || len(rests) != 12 {
		t.Errorf("shapes %v, %d prefixes and %d different rests", shapes, len(prefixes), len(rests))
	}
	if !reflect.DeepEqual(s.conversations(3, 0), s.conversations(3, 0)) || reflect.DeepEqual(s.conversations(3, 0), s.conversations(4, 0)) {
		t.Error("the seed does not decide the workload")
	}
}

const threeRequests = `{"timestamp": 1000, "input_length": 1200, "output_length": 80, "hash_ids": [0, 1, 2]}
{"timestamp": 1000, "input_length": 1536, "output_length": 1, "hash_ids": [0, 1, 3]}

{"timestamp": 5000, "input_length": 800, "output_length": 16, "hash_ids": [0]}`

func TestATraceKeepsItsTimesAndItsSharingWhenScaled(t *testing.T) {
	simulate(t, func(t *testing.T, server *simulatedServer) {
		trace := readTrace(t, threeRequests, 0.125)
		run := measure(t, server.plan(trace, Load{Speed: 2})).Runs[0]
		near(t, "the rate", run.Rate, 1)
		for i, want := range [][3]int{{0, 150, 10}, {0, 192, 1}, {2000, 100, 2}} {
			if s := run.Samples[i]; [3]int{int(s.DueMs), s.InputTokens, s.OutputTokens} != want {
				t.Errorf("request %d is %+v, want time and lengths %v", i, s, want)
			}
		}
		all := trace.conversations(7, 0)
		tokens := func(i int) []int { return all[i].turns[0].prompt.pick(1 << 30) }
		for other, shared := range map[int]int{1: 128, 2: 64} {
			if a, b := tokens(0), tokens(other); !slices.Equal(a[:shared], b[:shared]) || a[shared] == b[shared] {
				t.Errorf("requests 0 and %d do not share exactly %d tokens", other, shared)
			}
		}
	})
}

const threeEntries = "\ufeff" + `{"prompt": "one two", "output_length": 5, "source": "any"}
{"messages": [{"role": "system", "content": "be brief"}, {"role": "user", "content": "hi"}]}
{"turns": ["a", "b"]}
`

func TestADatasetIsSentInOrderAndAgain(t *testing.T) {
	simulate(t, func(t *testing.T, server *simulatedServer) {
		dataset, err := ReadDataset("d.jsonl", strings.NewReader(threeEntries), 4, Exactly(1))
		if err != nil {
			t.Fatal(err)
		}
		measure(t, server.plan(dataset, Load{Concurrency: 1}))
		var got []string
		for _, request := range server.measured() {
			got = append(got, strings.Join(wordsOf(request), " ")+"/"+request.Get("max_tokens").Raw)
		}
		if want := []string{"one two/5", "be brief hi/1", "a/1", "a a3 b/1", "one two/5"}; !slices.Equal(got, want) {
			t.Errorf("sent %q, want %q", got, want)
		}
	})
}

func TestABadFileIsNamedWithItsLine(t *testing.T) {
	const good = `{"timestamp": 5, "input_length": 9, "output_length": 9, "prompt": "a"}` + "\n\n"
	for text, want := range map[string]string{
		" \n":                               "f:1: the file is empty",
		good + `{"timestamp": 7, "inp`:      "f:3: the line is cut short",
		good + "\x00\x00":                   "f:3: the line is not JSON",
		good + "[1]":                        "f:3: the line is not a JSON object",
		good + `{"prompt": "a"}`:            "f:3: timestamp is missing",
		good + `{"timestamp": 4}`:           "f:3: timestamp is 4, but times must rise",
		good + `{"timestamp": 5}`:           "f:3: input_length is missing",
		`{"hash_ids": [1, "x"]}`:            "f:1: hash_ids/1 has the wrong type",
		`{"timestamp":0,"input_length":-1}`: "f:1: input_length is -1, but must be from 1",
		`{"timestamp":0,"input_length":9,"output_length":1,"hash_ids":[1,2]}`: "f:1: hash_ids has 2 ids, but 9 tokens are 1 blocks",
	} {
		_, err := ReadTrace("f", strings.NewReader(text), 0, 1)
		contains(t, err, want)
	}
	for text, want := range map[string]string{
		good + `{"text": "a"}`:                "f:3: the line needs exactly one of prompt, turns and messages",
		`{"prompt": "a", "turns": ["b"]}`:     "and has 2",
		`{"turns": ["a", ""]}`:                "f:1: one of the turns is empty",
		`{"messages": ["a"]}`:                 "f:1: messages/0 has no role",
		`{"prompt": "a", "output_length": 0}`: "f:1: output_length is 0",
	} {
		_, err := ReadDataset("f", strings.NewReader(text), 0, Exactly(1))
		contains(t, err, want)
	}
	_, err := ReadTrace("f", strings.NewReader(good), 2, 1)
	contains(t, err, "f has 1 requests, not 2")
}

// FuzzFiles checks that a file is refused with its line, or else can be scheduled and sent.
func FuzzFiles(f *testing.F) {
	f.Add(threeRequests)
	f.Add(threeEntries)
	f.Fuzz(func(t *testing.T, text string) {
		trace, traceErr := ReadTrace("f", strings.NewReader(text), 0, 0.01)
		dataset, datasetErr := ReadDataset("f", strings.NewReader(text), 0, Exactly(1))
		for i, err := range []error{traceErr, datasetErr} {
			if err != nil {
				contains(t, err, "f:")
				continue
			}
			all := []Workload{trace, dataset}[i].conversations(1, 1)
			if _, err := (Load{Speed: 1}).schedule(all); err != nil {
				continue
			}
			for _, c := range all {
				body, _ := (&client{Target: Target{Chat: true}}).body(c.history, c.turns[0])
				if contains(t, string(body), `"role"`); !(c.atSeconds >= 0 && c.atSeconds <= longestRun.Seconds()+1) {
					t.Errorf("a request is due at %v s", c.atSeconds)
				}
			}
		}
	})
}

func FuzzMix(f *testing.F) {
	f.Add("3:10-20:50~9")
	f.Fuzz(func(t *testing.T, text string) {
		var mix Mix
		if mix.Set(text) != nil {
			return
		}
		rng := stream(1, 0)
		for _, class := range mix.deal(3, rng) {
			if in, out := class.Input.draw(rng), class.Output.draw(rng); min(in, out) < 1 || max(in, out) > maxTokens {
				t.Errorf("%q gives %d and %d tokens", text, in, out)
			}
		}
	})
}
