package failover

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// workers reads "address/fingerprint/numerics/state ...", of which the last ones may be left out.
func workers(list string) (all []Worker) {
	for word := range strings.FieldsSeq(list) {
		parts := strings.Split(word, "/")
		parts = append(parts, []string{"", "new", "avx", "ready"}[len(parts):]...)
		all = append(all, Worker{Address: parts[0], Fingerprint: parts[1], Numerics: parts[2], State: State(parts[3]), Repeatable: parts[1] != ""})
	}
	return all
}

func expectOffer(t *testing.T, what string, offered []Worker, err error, want string) {
	t.Helper()
	var addresses []string
	for _, w := range offered {
		addresses = append(addresses, w.Address)
	}
	if got := strings.Join(addresses, " "); err == nil && got != want || err != nil && (want == "" || !strings.Contains("error: "+err.Error(), want)) {
		t.Errorf("%s: got %q and %v, want %q", what, got, err, want)
	}
}

func TestWhoMayReadAPrompt(t *testing.T) {
	for _, c := range [][3]string{
		{"c1 c2/new/avx/draining c3/new/avx/stalled c4/new/avx/doubtful", "g1", "c1"},
		{"c1/new/avx/doubtful c2/new/avx/down", "g1", "c1"},
		{"c1/new/avx/down", "g1", ""},
		{"c1///down", "g1/", "c1"},
		{"c1/old c2", "g1 g2/old/avx/down", "c2"},
		{"c1/old", "g1", "context: c1 has old; generation: g1 has new"},
		{"c1", "g1/new/avx/draining", "g1 is draining"},
		{"c1", "", "error: there is no generation worker"},
	} {
		offered, err := new(Course).Contexts(Fleet{Context: workers(c[0]), Generation: workers(c[1])})
		expectOffer(t, fmt.Sprint(c), offered, err, c[2])
	}
}

func TestWhoMayTakeAHold(t *testing.T) {
	for generation, want := range map[string]string{"both g1/old g2": "g2", "both g1/old": "both", "g1/old": "g1 has old"} {
		offered, err := new(Course).Generations(Fleet{Generation: workers(generation)}, &workers("both")[0])
		expectOffer(t, generation, offered, err, want)
	}
}

func TestAnAnswerGoesOnWithItsWeightsAndIfPossibleItsBits(t *testing.T) {
	var c Course
	c.Delivered(workers("first")[0], 1)
	for generation, want := range map[string]string{"g1/old g2/new/neon g3": "g3", "g1/old g2/new/neon": "g2", "g1/old g2/": "fingerprint new"} {
		offered, err := c.Generations(Fleet{Generation: workers(generation)}, nil)
		expectOffer(t, generation, offered, err, want)
	}
}

func TestAPreparedFleetOffersTheSameWorkers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	anyWorker := func() Worker {
		return Worker{
			Address: fmt.Sprint(random.IntN(8)), Fingerprint: []string{"", "old", "new"}[random.IntN(3)], Repeatable: random.IntN(2) == 0,
			State: []State{Ready, Ready, Doubtful, Draining, Down}[random.IntN(5)],
		}
	}
	for range 2000 {
		var f Fleet
		for range random.IntN(4) {
			f.Context = append(f.Context, anyWorker())
		}
		for range random.IntN(4) {
			f.Generation = append(f.Generation, anyWorker())
		}
		c, partner := Course{Standalone: random.IntN(2) == 0}, anyWorker()
		switch random.IntN(4) {
		case 0:
			c.Failed(Failure{Worker: anyWorker(), Cause: Erred}, f)
		case 1:
			c.Delivered(anyWorker(), 1)
		}
		offers := func(f Fleet) string {
			return fmt.Sprint(c.Contexts(f)) + fmt.Sprint(c.Generations(f, nil)) + fmt.Sprint(c.Generations(f, &partner))
		}
		if got, want := offers(f.Prepared()), offers(f); got != want {
			t.Fatalf("%v, %v, with %v: got %s, want %s", f, c, partner, got, want)
		}
	}
}

func TestThreeDeathsWithNoTokenEndARequest(t *testing.T) {
	var c Course
	fleet := Fleet{Generation: workers("a b c d e f g")}
	fail := func(i int, cause Cause) Verdict {
		return c.Failed(Failure{Worker: fleet.Generation[i], Generation: true, Cause: cause}, fleet)
	}
	verdicts := []Verdict{fail(0, Died), fail(1, Died)}
	c.Delivered(fleet.Generation[2], 1)
	verdicts = append(verdicts, fail(2, Died), fail(3, Left), fail(4, Died))
	for i, v := range verdicts {
		if v != (Verdict{Again: true}) {
			t.Errorf("failure %d: %+v", i, v)
		}
	}
	c.Delivered(fleet.Generation[5], 0)
	if v := fail(5, Died); v != (Verdict{Deadly: true}) {
		t.Errorf("the third death: %+v", v)
	}
}

func TestAttemptsOnOneWorkerComeToAnEnd(t *testing.T) {
	for cause, want := range map[Cause]int{Died: 3, Broke: 6, Left: 3, Busy: 1, Erred: 2, Denied: 1} {
		c, fleet, attempts := Course{MaxRetries: 1}, Fleet{Generation: workers("only")}, 1
		for attempts < 100 && c.Failed(Failure{Worker: fleet.Generation[0], Generation: true, Cause: cause}, fleet).Again {
			attempts++
		}
		if attempts != want {
			t.Errorf("%s: %d attempts, want %d", cause, attempts, want)
		}
	}
}
