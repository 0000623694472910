package testmodel

import (
	"encoding/json/v2"
	"path"
	"testing"
)

// Drafter is a checkpoint that tools/make_test_drafters.py wrote.
type Drafter struct {
	Dir    string // a writable copy
	Target string // the model that it drafts for. An MTP checkpoint holds that model too.
	Drafts []Draft
}

// Draft is what PyTorch guesses Depth tokens beyond the first Length of the target's recorded prompt and answer.
type Draft struct {
	Length int   `json:"length"`
	Depth  int   `json:"depth"`
	Token  int32 `json:"token"`
	// IDs are the likeliest, likeliest first, in the drafter's own vocabulary.
	IDs      []int32   `json:"ids"`
	Logprobs []float64 `json:"logprobs"`
}

// ReadDrafter returns one of these:
//
//   - mtp: deepseek_v3 with a module for multi-token prediction.
//   - mtp_two: the same with two modules.
//   - eagle3: as EAGLE's authors save it, with the target's embedding, for gemma3_text.
//   - eagle3_speculators: as that library does, with its own embedding and taps, for llama.
//   - eagle3_normed: a Qwen 3 layer with every optional norm, for gemma3_text.
//   - eagle3_pickled: in pytorch_model.bin, and reads only the output of llama.
func ReadDrafter(tb testing.TB, name string) Drafter {
	tb.Helper()
	d := Drafter{Target: map[string]string{
		"mtp": "deepseek_v3", "mtp_two": "deepseek_v3", "eagle3": "gemma3_text", "eagle3_normed": "gemma3_text", "eagle3_speculators": "llama", "eagle3_pickled": "llama",
	}[name]}
	data, err := files.ReadFile(path.Join("testdata/drafters", name, "drafts.json"))
	if err == nil {
		err = json.Unmarshal(data, &d.Drafts, json.RejectUnknownMembers(true))
	}
	if err != nil {
		tb.Fatalf("drafter %s: %v", name, err)
	}
	d.Dir = copyFolder(tb, path.Join("drafters", name))
	return d
}
