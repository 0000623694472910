package model

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"baton/internal/device"
	"baton/internal/gguf"
)

// Config is what a checkpoint's config.json and generation_config.json say, or a GGUF file's metadata.
type Config struct {
	Vocabulary   int
	MaxPositions int
	DType        device.DType // of the weights, as the file declares it
	EndTokens    []int32
	// Digest covers every setting that changes the model's numbers, and no
	// other: a file that is only laid out differently has the same digest.
	Digest string

	shape   shape
	storage storage
	family  architecture
	build   func(*loader) network
}

// storage is how the weights differ from those of a plain checkpoint.
type storage struct {
	outputsFirst bool // every matrix is [out, in], whatever the architecture's habit
	ropeDivisors bool
	multimodal   bool         // the text model is one part of the checkpoint
	compressed   device.DType // FP8 or MXFP4, or 0
	quantizeTo   device.DType // or 0
}

// Quantize makes the model's matrices Q8_0 or Q4_0 as they load. The output
// layer, which suffers most, is Q8_0 in both cases.
func (c *Config) Quantize(dtype device.DType) {
	digest := sha256.Sum256([]byte(c.Digest + dtype.String()))
	c.storage.quantizeTo, c.Digest = dtype, hex.EncodeToString(digest[:])
}

// architecture is the part of config.json that one family of models reads.
type architecture interface {
	// resolve fills in derived values and refuses what the family cannot run.
	resolve() (shape, error)
	build(*loader) network
}

// architectures gives each model_type its defaults, which are those of transformers.
var architectures = map[string]func() architecture{
	"deepseek_v2": newDeepSeekV2,
	"deepseek_v3": newDeepSeekV3,
	"gemma3":      newGemma3,
	"gemma3_text": newGemma3,
	"gpt2":        newGPT2,
	"gpt_oss":     newGPTOSS,
	"llama":       newLlama,
	"llama4":      newLlama4,
	"llama4_text": newLlama4,
	"mistral":     newMistral,
	"mixtral":     newMixtral,
	"qwen2":       newQwen2,
	"qwen3":       newQwen3,
	"qwen3_moe":   newQwen3MoE,
}

// ReadConfig reads the configuration of a GGUF file, or of the checkpoint in a folder.
func ReadConfig(path string) (*Config, error) {
	if gguf.Is(path) {
		return readGGUFConfig(path)
	}
	return readCheckpointConfig(path)
}

func readCheckpointConfig(dir string) (*Config, error) {
	path := filepath.Join(dir, "config.json")
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no config.json: name a folder that holds a Hugging Face checkpoint, or a .gguf file", dir)
	} else if err != nil {
		return nil, err
	}
	cfg, err := ParseConfig(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if err := cfg.readEndTokens(filepath.Join(dir, "generation_config.json")); err != nil {
		return nil, err
	}
	return cfg, nil
}

// commonConfig is the part of config.json that is read for every family.
type commonConfig struct {
	DType        string              `json:"dtype"`
	TorchDType   string              `json:"torch_dtype"`
	EndTokens    tokenList           `json:"eos_token_id"`
	Quantization *quantizationConfig `json:"quantization_config"`
}

// ParseConfig reads the text of a config.json.
func ParseConfig(data []byte) (*Config, error) {
	var top struct {
		commonConfig
		ModelType string         `json:"model_type"`
		Text      jsontext.Value `json:"text_config"`
	}
	if err := decodeJSON(data, &top); err != nil {
		return nil, err
	}
	defaults, ok := architectures[top.ModelType]
	if !ok {
		return nil, unsupportedArchitecture("model_type", top.ModelType, slices.Sorted(maps.Keys(architectures)))
	}
	multimodal := top.Text.Kind() == '{'
	if multimodal {
		data = top.Text
	}
	family, text := defaults(), commonConfig{}
	if err := cmp.Or(decodeJSON(data, family), decodeJSON(data, &text)); err != nil {
		return nil, err
	}
	compressed, err := cmp.Or(top.Quantization, text.Quantization).dtype(top.ModelType)
	if err != nil {
		return nil, err
	}
	s, err := family.resolve()
	if err != nil {
		return nil, err
	}
	settings, err := json.Marshal(family)
	if err != nil {
		return nil, err
	}
	if len(top.EndTokens) == 0 {
		top.EndTokens = text.EndTokens
	}
	digest := sha256.Sum256(fmt.Append(settings, top.ModelType, int(compressed)))
	return &Config{
		Vocabulary:   s.Vocabulary,
		MaxPositions: s.MaxPositions,
		DType:        declaredDType(top.DType, top.TorchDType, text.DType, text.TorchDType),
		EndTokens:    top.EndTokens,
		Digest:       hex.EncodeToString(digest[:]),
		shape:        s,
		storage:      storage{multimodal: multimodal, compressed: compressed},
		family:       family,
		build:        family.build,
	}, nil
}

func unsupportedArchitecture(key, name string, supported []string) error {
	return fmt.Errorf("the architecture (%s) %q is not supported: choose a model of type %s", key, name, strings.Join(supported, ", "))
}

// readEndTokens lets generation_config.json, if there is one, name the end tokens.
func (c *Config) readEndTokens(path string) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var generation struct {
		EndTokens tokenList `json:"eos_token_id"`
	}
	if err := decodeJSON(data, &generation); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if len(generation.EndTokens) > 0 {
		c.EndTokens = generation.EndTokens
	}
	return nil
}

// declaredDType takes the first name that it knows. A file that declares none
// is taken for BF16, which matters only to dummy weights.
func declaredDType(names ...string) device.DType {
	for _, name := range names {
		for _, dtype := range []device.DType{device.BF16, device.F16, device.F32} {
			if name == dtype.String() {
				return dtype
			}
		}
	}
	return device.BF16
}
