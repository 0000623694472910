package model_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"baton/internal/device"
	"baton/internal/model"
	"baton/internal/model/weights"
	"baton/internal/testmodel"
)

func TestAModelWithoutMTPLayersIsRefused(t *testing.T) {
	declared := testmodel.Copy(t, "deepseek_v3")
	config := must(os.ReadFile(filepath.Join(testmodel.ReadDrafter(t, "mtp").Dir, "config.json")))(t)
	if err := os.WriteFile(filepath.Join(declared, "config.json"), config, 0o600); err != nil {
		t.Fatal(err)
	}
	for dir, want := range map[string]string{
		testmodel.Dir(t, "llama"):       "only those of type deepseek_v3",
		testmodel.Dir(t, "deepseek_v2"): "num_nextn_predict_layers",
		declared:                        "lacks model.layers.2.eh_proj.weight",
	} {
		set := must(weights.Open(dir))(t)
		_, err := model.LoadMTP(must(load(t, dir, ""))(t), set, 1)
		if _ = set.Close(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", dir, err, want)
		}
	}
}

const smallEagle = `{"model_type":"llama","vocab_size":384,"num_hidden_layers":1,"hidden_size":64,"intermediate_size":24,"num_attention_heads":4`

func TestAnEagle3ThatDoesNotSuitItsTargetIsRefused(t *testing.T) {
	target := must(load(t, testmodel.Dir(t, "gemma3_text"), ""))(t)
	for more, want := range map[string]string{
		`"vocab_size":400`:                                          "has 400 tokens, but the target's has 384",
		`"hidden_size":32`:                                          "hidden_size is 32",
		`"target_hidden_size":128`:                                  "for a target's of 128",
		`"num_hidden_layers":2`:                                     "not an Eagle3 checkpoint",
		`"draft_vocab_size":385`:                                    "draft_vocab_size",
		`"model_type":"qwen2"`:                                      "not an Eagle3 checkpoint",
		`"eagle_aux_hidden_state_layer_ids":[1,4]`:                  "layers [1 4], but the target has 3",
		`"eagle_config":{"eagle_aux_hidden_state_layer_ids":[0,3]}`: "layers [1 4]",
	} {
		if _, err := model.ParseEagle3([]byte(smallEagle+","+more+"}"), target.Config, nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", more, err, want)
		}
	}
	eagle, dummy := must(model.ParseEagle3([]byte(smallEagle+`,"draft_vocab_size":2}`), target.Config, nil))(t), weights.Dummy(device.BF16)
	if _, err := eagle.Load(target, dummy, dummy, []int64{0, 383}); !strings.Contains(fmt.Sprint(err), "d2t leads token 1 out") {
		t.Errorf("a wrong d2t gives %v", err)
	}
}

func TestEagle3ReadsTheOutputsOfTheLayersThatTheOperatorCaptures(t *testing.T) {
	dummy := weights.Dummy(device.BF16)
	for _, c := range []struct{ captured, taps []int }{{nil, []int{1, 2}}, {[]int{0, 2}, []int{1, 3}}, {[]int{-1}, []int{3}}} {
		target := must(load(t, testmodel.Dir(t, "gemma3_text"), ""))(t)
		eagle := must(model.ParseEagle3([]byte(smallEagle+`,"eagle_aux_hidden_state_layer_ids":[1,2]}`), target.Config, c.captured))(t)
		if must(eagle.Load(target, dummy, dummy, nil))(t); !slices.Equal(target.Taps(), c.taps) {
			t.Errorf("capturing %v taps %v, want %v", c.captured, target.Taps(), c.taps)
		}
	}
}

func TestOnlyTheMTPModulesThatADraftCanUseAreLoaded(t *testing.T) {
	dir := testmodel.ReadDrafter(t, "mtp_two").Dir
	target, set := must(load(t, dir, ""))(t), must(weights.Open(dir))(t)
	defer func() { _ = set.Close() }()
	for maxDraft, want := range map[int]int{1: 1, 2: 2, 5: 2} {
		if got := must(model.LoadMTP(target, set, maxDraft))(t).Modules(); got != want {
			t.Errorf("drafts of %d load %d modules, want %d", maxDraft, got, want)
		}
	}
}

func FuzzEagle3(f *testing.F) {
	target := must(model.ReadConfig(testmodel.Dir(f, "gemma3_text")))(f)
	f.Add([]byte(`{"draft_vocab_size":9,"eagle_aux_hidden_state_layer_ids":[1],"transformer_layer_config":` + smallEagle + "}}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if e, err := model.ParseEagle3(data, target, nil); err == nil && (e.Config.Vocabulary < 1 || e.Config.Vocabulary > target.Vocabulary) {
			t.Errorf("%q passed with %d tokens", data, e.Config.Vocabulary)
		}
	})
}
