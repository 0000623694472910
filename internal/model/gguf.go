package model

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"baton/internal/device"
	"baton/internal/gguf"
	"baton/internal/model/weights"
)

// ropeDivisors is the tensor in which GGUF files keep Llama 3's RoPE scaling.
const ropeDivisors = "rope_freqs.weight"

// ggufArchitectures are those whose GGUF files can be read. Mistral's say llama.
var ggufArchitectures = []string{"gpt2", "llama", "qwen2", "qwen3"}

// GGUFConfig puts a GGUF file's metadata in the words of config.json, so that one set of checks serves both.
func GGUFConfig(file *gguf.Model) (*Config, error) {
	return ggufKeys{file, file.Text("general.architecture")}.config()
}

func readGGUFConfig(path string) (*Config, error) {
	file, err := weights.ReadGGUF(path)
	if err != nil {
		return nil, err
	}
	cfg, err := GGUFConfig(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return cfg, nil
}

// ggufKeys reads the keys that begin with an architecture's name.
type ggufKeys struct {
	file         *gguf.Model
	architecture string
}

func (k ggufKeys) int(key string, fallback int) int {
	return k.file.Int(k.architecture+"."+key, fallback)
}

func (k ggufKeys) float(key string, fallback float64) float64 {
	return k.file.Float(k.architecture+"."+key, fallback)
}

func (k ggufKeys) hasTensor(name string) bool {
	_, ok := k.file.Tensors[name]
	return ok
}

func (k ggufKeys) config() (*Config, error) {
	settings, err := k.settings()
	if err != nil {
		return nil, err
	}
	settings["model_type"], settings["eos_token_id"] = k.architecture, k.file.EndTokens()
	settings["tie_word_embeddings"] = !k.hasTensor("output.weight")
	settings["vocab_size"] = k.int("vocab_size", k.file.Len(gguf.TokensKey))
	if embedding, ok := k.file.Tensors["token_embd.weight"]; ok {
		settings["vocab_size"] = embedding.Shape[0]
	}
	data, err := json.Marshal(settings)
	if err := cmp.Or(k.file.Err(), err); err != nil {
		return nil, fmt.Errorf("its metadata is damaged (%w): download or convert it again", err)
	}
	cfg, err := ParseConfig(data)
	if err != nil {
		return nil, fmt.Errorf("its metadata, in the words of config.json: %w", err)
	}
	if tokens := k.file.Len(gguf.TokensKey); tokens > cfg.Vocabulary {
		return nil, fmt.Errorf("it has %d tokens, but token_embd.weight has %d rows: download or convert it again", tokens, cfg.Vocabulary)
	}
	if slices.ContainsFunc(cfg.EndTokens, func(id int32) bool { return id < 0 || int(id) >= cfg.Vocabulary }) {
		return nil, fmt.Errorf("its end tokens are %v, but it has %d tokens: download or convert it again", cfg.EndTokens, cfg.Vocabulary)
	}
	cfg.storage = storage{outputsFirst: true, ropeDivisors: k.hasTensor(ropeDivisors)}
	return cfg, k.checkAllUsed(cfg)
}

func (k ggufKeys) settings() (map[string]any, error) {
	if !slices.Contains(ggufArchitectures, k.architecture) {
		return nil, unsupportedArchitecture("general.architecture", k.architecture, ggufArchitectures)
	}
	epsilon := "attention.layer_norm_rms_epsilon"
	if k.architecture == "gpt2" {
		epsilon = "attention.layer_norm_epsilon"
	}
	for _, key := range []string{"context_length", "block_count", "embedding_length", "feed_forward_length", "attention.head_count", epsilon} {
		if !k.file.Has(k.architecture + "." + key) {
			return nil, fmt.Errorf("it lacks the key %s.%s: download or convert it again", k.architecture, key)
		}
	}
	if k.architecture != "gpt2" {
		return k.llamaSettings(k.float(epsilon, 0))
	}
	return map[string]any{
		"n_positions": k.int("context_length", 0), "n_layer": k.int("block_count", 0), "n_embd": k.int("embedding_length", 0),
		"n_inner": k.int("feed_forward_length", 0), "n_head": k.int("attention.head_count", 0), "layer_norm_epsilon": k.float(epsilon, 0),
	}, nil
}

func (k ggufKeys) llamaSettings(epsilon float64) (map[string]any, error) {
	if k.int("expert_count", 0) > 0 {
		return nil, errors.New("a mixture of experts is not supported in GGUF: choose the model in safetensors, or a dense one")
	}
	hidden, heads, positions := k.int("embedding_length", 0), k.int("attention.head_count", 0), k.int("context_length", 0)
	headSize := k.int("attention.key_length", hidden/max(heads, 1))
	for _, key := range []string{"attention.value_length", "rope.dimension_count"} {
		if size := k.int(key, headSize); size != headSize {
			return nil, fmt.Errorf("%s.%s is %d, but a head has %d values: choose a model in which they are equal", k.architecture, key, size, headSize)
		}
	}
	rope := map[string]any{"rope_theta": k.float("rope.freq_base", 10000)}
	scaling, factor := k.file.Text(k.architecture+".rope.scaling.type"), k.float("rope.scaling.factor", k.float("rope.scale_linear", 0))
	if scaling != "none" && (scaling != "" || factor > 1) {
		rope["rope_type"], rope["factor"] = cmp.Or(scaling, "linear"), max(factor, 1)
		rope["original_max_position_embeddings"] = k.int("rope.scaling.original_context_length", 0)
	}
	return map[string]any{
		"max_position_embeddings": positions, "num_hidden_layers": k.int("block_count", 0), "hidden_size": hidden,
		"intermediate_size": k.int("feed_forward_length", 0), "head_dim": headSize,
		"num_attention_heads": heads, "num_key_value_heads": k.int("attention.head_count_kv", heads),
		"rms_norm_eps": epsilon, "rope_parameters": rope,
		"attention_bias": k.hasTensor("blk.0.attn_output.bias"), "mlp_bias": k.hasTensor("blk.0.ffn_down.bias"),
	}, nil
}

// checkAllUsed refuses a file that has more than the model would use, whose answers would be wrong.
func (k ggufKeys) checkAllUsed(cfg *Config) error {
	unused := striking{weights.Dummy(device.F32), maps.Clone(k.file.Tensors)}
	if _, err := cfg.WeightBytes(unused, cfg.Shard(Whole, 0)); err != nil || len(unused.tensors) == 0 {
		return err
	}
	return fmt.Errorf("tensor %q has no place in the %s model that the metadata describes: download or convert the file again, or choose another model",
		slices.Min(slices.Collect(maps.Keys(unused.tensors))), k.architecture)
}

// striking deletes each tensor that is asked for.
type striking struct {
	weights.Set
	tensors map[string]gguf.Tensor
}

func (s striking) Source(name string, shape ...int) (device.Source, error) {
	delete(s.tensors, weights.GGUFName(name))
	return s.Set.Source(name, shape...)
}

// divide slows each rotation as a GGUF file's tensor says.
func divide(frequencies []float32, divisors device.Source) error {
	values, err := weights.Floats(divisors)
	for i, divisor := range values {
		if !(divisor > 0) || math.IsInf(float64(divisor), 0) {
			return fmt.Errorf("load %s: it holds %g, where a factor above 0 belongs; download or convert the file again", divisors.Name, divisor)
		}
		frequencies[i] /= divisor
	}
	return err
}
