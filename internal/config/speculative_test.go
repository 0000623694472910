package config

import (
	"reflect"
	"testing"
)

func TestSpeculativeOptionsAndTheirOlderNames(t *testing.T) {
	w := mustLoadWorker(t, "speculative_config: {decoding_type: ngram, prompt_lookup_num_tokens: 5, max_matching_ngram_size: 0, draft_len_schedule: {1: 5, 16: 0}}")
	if s := w.Speculative; s.DecodingType != DecodingNGram || s.DraftLen() != 5 || s.PatternLen() != 2 || !reflect.DeepEqual(s.DraftLenSchedule, map[int]int{1: 5, 16: 0}) {
		t.Errorf("got %+v", s)
	}
	if text, err := Marshal(w); err != nil || !reflect.DeepEqual(mustLoadWorker(t, string(text)), w) {
		t.Errorf("%s does not read back: %v", text, err)
	}
	if s := mustLoadWorker(t, "speculative_config: {decoding_type: DraftTarget, speculative_model_dir: small}").Speculative; s.Checkpoint() != "small" {
		t.Errorf("got %+v", s)
	}
	w = mustLoadWorker(t, "speculative_config: {decoding_type: Eagle, speculative_model: head, eagle3_layers_to_capture: [9, 1, 5]}")
	if s := w.Speculative; s.DecodingType != DecodingEagle3 || !reflect.DeepEqual(s.CapturedLayers, []int{1, 5, 9}) {
		t.Errorf("got %+v", s)
	}
}

func TestSpeculativeMistakesAreNamed(t *testing.T) {
	for keys, want := range map[string]string{
		"max_draft_len: 3":                                                    "needs a decoding_type",
		"is_keep_all: true":                                                   "needs a decoding_type",
		"decoding_type: Gram":                                                 `unknown value "Gram"`,
		"decoding_type: DraftTarget":                                          "needs a speculative_model",
		"decoding_type: NGram, max_draft_length: 3":                           "max_draft_len",
		"decoding_type: NGram, max_draft_len: 33":                             "from 1 to 32",
		"decoding_type: NGram, speculative_model: small":                      "but decoding_type is NGram",
		"decoding_type: NGram, draft_len_schedule: {0: 1}":                    "want a batch size from 1",
		"decoding_type: NGram, draft_len_schedule: {1: 9}":                    "max_draft_len is 4",
		"decoding_type: NGram, max_draft_len: 2, prompt_lookup_num_tokens: 3": "keep one of the two",
		"decoding_type: MTP, max_draft_len: 2, num_nextn_predict_layers: 3":   "keep one of the two",

		"decoding_type: Eagle3, speculative_model: head, eagle3_layers_to_capture: [1, 1]":  "a layer twice",
		"decoding_type: Eagle3, speculative_model: head, eagle3_layers_to_capture: [1, -1]": "-1 alone",
	} {
		_, findings := LoadWorker(yamlFile("speculative_config: {" + keys + "}"))
		wantFindings(t, findings, Invalid, want)
	}
}
