package model_test

import (
	"fmt"
	"os"
	"path/filepath"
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
		_, err := model.LoadMTP(must(load(t, dir, ""))(t), set)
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
		`"norm_before_fc":true`:                                     "norm_before_fc",
		`"eagle_aux_hidden_state_layer_ids":[1,4]`:                  "layers [1 4], but the target has 3",
		`"eagle_config":{"eagle_aux_hidden_state_layer_ids":[0,3]}`: "layers [1 4]",
	} {
		if _, err := model.ParseEagle3([]byte(smallEagle+","+more+"}"), target.Config); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", more, err, want)
		}
	}
	eagle, dummy := must(model.ParseEagle3([]byte(smallEagle+`,"draft_vocab_size":2}`), target.Config))(t), weights.Dummy(device.BF16)
	if _, err := eagle.Load(target, dummy, dummy, []int64{0, 383}); !strings.Contains(fmt.Sprint(err), "d2t leads token 1 out") {
		t.Errorf("a wrong d2t gives %v", err)
	}
}

func FuzzEagle3(f *testing.F) {
	target := must(model.ReadConfig(testmodel.Dir(f, "gemma3_text")))(f)
	f.Add([]byte(`{"draft_vocab_size":9,"eagle_aux_hidden_state_layer_ids":[1],"transformer_layer_config":` + smallEagle + "}}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if e, err := model.ParseEagle3(data, target); err == nil && (e.Config.Vocabulary < 1 || e.Config.Vocabulary > target.Vocabulary) {
			t.Errorf("%q passed with %d tokens", data, e.Config.Vocabulary)
		}
	})
}
