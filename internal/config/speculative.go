package config

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
)

// Speculative says how tokens are guessed ahead. None of it changes an answer.
type Speculative struct {
	// DecodingType names the drafter; empty is plain decoding. Eagle is an older name for Eagle3.
	DecodingType string `yaml:"decoding_type" enum:"NGram,DraftTarget,MTP,Eagle3,Eagle" unbuilt:"Medusa,Lookahead,AUTO,UserProvided,SaveState,PARD,SA,DFlash"`
	// MaxDraftLen is the most tokens that are guessed in a step; 0 means 4.
	// Use [Speculative.DraftLen].
	MaxDraftLen int `yaml:"max_draft_len" range:"1,32"`
	// PromptLookupNumTokens is an older name for max_draft_len.
	PromptLookupNumTokens int `yaml:"prompt_lookup_num_tokens" range:"1,32"`
	// MaxConcurrency turns drafts off while more sequences run; 0 is no bound.
	MaxConcurrency int `yaml:"max_concurrency" range:"1,"`
	// DraftLenSchedule maps a number of running sequences to the longest draft from there on.
	DraftLenSchedule map[int]int `yaml:"draft_len_schedule"`
	// Adaptive checks only the draft tokens that are likely enough to pay for their rows.
	Adaptive bool `yaml:"adaptive"`

	// MaxMatchingNGramSize is the longest pattern that NGram looks up; 0 means 2.
	// Use [Speculative.PatternLen].
	MaxMatchingNGramSize int `yaml:"max_matching_ngram_size" range:"0,64"`
	// IsKeepAll makes NGram weigh every match of a pattern, and take the one that agrees furthest back.
	IsKeepAll bool `yaml:"is_keep_all"`
	// IsUseOldest makes NGram take the first of equal matches instead of the last.
	IsUseOldest bool `yaml:"is_use_oldest"`
	// IsPublicPool lets NGram draft from other requests with the same cache_salt.
	IsPublicPool bool `yaml:"is_public_pool"`

	// Model is the drafter's checkpoint: a Hugging Face name, a folder or a .gguf file.
	// Use [Speculative.Checkpoint].
	Model string `yaml:"speculative_model"`
	// ModelDir is an older name for speculative_model.
	ModelDir string `yaml:"speculative_model_dir"`
	// WeightsPath is an older name for speculative_model.
	WeightsPath string `yaml:"pytorch_weights_path"`
	// NumNextNPredictLayers is MTP's name for max_draft_len.
	NumNextNPredictLayers int `yaml:"num_nextn_predict_layers" range:"1,32"`
	// CapturedLayers are the target's layers whose outputs Eagle3 reads, in place of those in its
	// checkpoint's config. A lone -1 is the target's own output.
	CapturedLayers []int `yaml:"eagle3_layers_to_capture" range:"-1,"`
}

// The values of decoding_type.
const (
	DecodingNGram       = "NGram"
	DecodingDraftTarget = "DraftTarget"
	DecodingMTP         = "MTP"
	DecodingEagle3      = "Eagle3"
)

func defaultSpeculative() Speculative {
	return Speculative{Adaptive: true, IsKeepAll: true, IsUseOldest: true, IsPublicPool: true}
}

// Enabled says whether there is a drafter.
func (s Speculative) Enabled() bool { return s.DecodingType != "" }

// DraftLen returns the most tokens that are guessed in a step.
func (s Speculative) DraftLen() int {
	return cmp.Or(s.MaxDraftLen, s.PromptLookupNumTokens, s.NumNextNPredictLayers, 4)
}

// PatternLen returns the longest pattern that NGram looks up.
func (s Speculative) PatternLen() int { return cmp.Or(s.MaxMatchingNGramSize, 2) }

// Checkpoint returns the drafter's checkpoint, under any of its names.
func (s Speculative) Checkpoint() string { return cmp.Or(s.Model, s.ModelDir, s.WeightsPath) }

var foreignSpeculativeKeys = union(
	noEffect("a drafter always runs in the worker's own step", "eagle3_one_model mtp_eagle_one_model use_mtp_vanilla"),
	noEffect("drafts are checked under every kind of sampling", "allow_advanced_sampling greedy_sampling"),
	noEffect("the checkpoint says how many layers it has", "num_eagle_layers"),
	noEffect("each sequence's drafts follow their acceptance while adaptive is on", "acceptance_window acceptance_length_threshold"),
	noEffect("a draft is one run of max_draft_len tokens, not a tree", "max_total_draft_tokens dynamic_tree_max_topK max_non_leaves_per_layer"),
	noEffect("a draft token is accepted only if it is the one that was sampled", "use_relaxed_acceptance_for_thinking relaxed_topk relaxed_delta posterior_threshold"),
	notBuilt("a tree of drafts", "eagle_choices medusa_choices"),
	notBuilt("a tree of drafts", "use_dynamic_tree", "false"),
	notBuilt("an Eagle3 layer of that architecture", "eagle3_model_arch", "llama3"),
	notBuilt("a load format of the drafter's own", "load_format", "auto"),
)

// readersOf names, for the keys that not every drafter reads, those that do.
var readersOf = map[string][]string{
	"prompt_lookup_num_tokens": {DecodingNGram},
	"max_matching_ngram_size":  {DecodingNGram},
	"is_keep_all":              {DecodingNGram},
	"is_use_oldest":            {DecodingNGram},
	"is_public_pool":           {DecodingNGram},
	"speculative_model":        {DecodingDraftTarget, DecodingEagle3},
	"speculative_model_dir":    {DecodingDraftTarget, DecodingEagle3},
	"pytorch_weights_path":     {DecodingDraftTarget, DecodingEagle3},
	"num_nextn_predict_layers": {DecodingMTP},
	"eagle3_layers_to_capture": {DecodingEagle3},
}

func (s *Speculative) check(d *decoder, v *value) {
	if !s.Enabled() {
		if !v.get("decoding_type").isSet() && slices.ContainsFunc(v.children, (*value).isSet) {
			f, _ := findField(reflect.TypeFor[Speculative](), "decoding_type")
			d.invalid(v, "needs a decoding_type: write %s", oneOf(f.enum))
		}
		return
	}
	if s.DecodingType == "Eagle" {
		s.DecodingType = DecodingEagle3
	}
	if slices.Sort(s.CapturedLayers); len(s.CapturedLayers) > 1 && (s.CapturedLayers[0] < 0 || len(slices.Compact(slices.Clone(s.CapturedLayers))) < len(s.CapturedLayers)) {
		d.invalid(v.get("eagle3_layers_to_capture"), "has a layer twice, or -1 beside others: list different layers from 0, or -1 alone")
	}
	for key, readers := range readersOf {
		if at := v.get(key); at.isSet() && !slices.Contains(readers, s.DecodingType) {
			d.invalid(at, "is for %s, but decoding_type is %s: leave it out", oneOf(readers), s.DecodingType)
		}
	}
	if slices.Contains(readersOf["speculative_model"], s.DecodingType) && s.Checkpoint() == "" {
		d.invalid(v, "needs a speculative_model for %s: name the drafter's checkpoint", s.DecodingType)
	}
	for key, length := range map[string]int{"prompt_lookup_num_tokens": s.PromptLookupNumTokens, "num_nextn_predict_layers": s.NumNextNPredictLayers} {
		if length != 0 && s.MaxDraftLen != 0 && length != s.MaxDraftLen {
			d.invalid(v.get(key), "is another name for max_draft_len, which differs: keep one of the two")
		}
	}
	for key, name := range map[string]string{"speculative_model_dir": s.ModelDir, "pytorch_weights_path": s.WeightsPath} {
		if name != "" && name != s.Checkpoint() {
			d.invalid(v.get(key), "is an older name for speculative_model, which differs: keep one of them")
		}
	}
	for _, length := range s.DraftLenSchedule {
		if length > s.DraftLen() {
			d.invalid(v.get("draft_len_schedule"), "has drafts of %d, but max_draft_len is %d: lower the one or raise the other", length, s.DraftLen())
		}
	}
}

func (d *decoder) decodeSchedule(v *value, out *map[int]int) {
	if !d.isMapping(v) || len(v.children) == 0 {
		return
	}
	*out = map[int]int{}
	for _, child := range v.children {
		running, keyErr := strconv.Atoi(child.name)
		length, err := strconv.Atoi(child.text)
		if keyErr != nil || err != nil || running < 1 || length < 0 {
			d.invalid(child, "want a batch size from 1 and a draft length from 0, as in {1: 4, 8: 2, 32: 0}")
			continue
		}
		(*out)[running] = length
	}
}
