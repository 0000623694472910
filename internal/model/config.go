package model

import (
	"crypto/sha256"
	"encoding/hex"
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
)

// Config is what a checkpoint's config.json and generation_config.json say.
type Config struct {
	Vocabulary   int
	MaxPositions int
	DType        device.DType // of the weights, as the file declares it
	EndTokens    []int32
	// Digest covers every setting that changes the model's numbers, and no
	// other: a file that is only laid out differently has the same digest.
	Digest string

	shape shape
	build func(*loader) network
}

// shape is the sizes that every architecture has.
type shape struct {
	Vocabulary, MaxPositions int
	Layers, Hidden, MLP      int
	Heads, KVHeads, HeadSize int
}

func (s shape) qkvWidth() int { return (s.Heads + 2*s.KVHeads) * s.HeadSize }

// architecture is the part of config.json that one family of models reads.
type architecture interface {
	// resolve fills in derived values and refuses what the family cannot run.
	resolve() (shape, error)
	build(*loader) network
}

// architectures gives each model_type its defaults, which are those of transformers.
var architectures = map[string]func() architecture{
	"gpt2":  newGPT2,
	"llama": newLlama,
	"qwen2": newQwen2,
	"qwen3": newQwen3,
}

// Check reports whether Baton can run the model that a config.json describes.
func Check(configJSON []byte) error { return Whole.Check(configJSON) }

// Check reports whether Baton can run the model that a config.json describes, in this layout.
func (l Layout) Check(configJSON []byte) error {
	cfg, err := parseConfig(configJSON)
	if err != nil {
		return err
	}
	return cfg.CheckLayout(l)
}

// ReadConfig reads the configuration of the checkpoint in dir.
func ReadConfig(dir string) (*Config, error) {
	path := filepath.Join(dir, "config.json")
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no config.json: name a folder that holds a Hugging Face checkpoint", dir)
	} else if err != nil {
		return nil, err
	}
	cfg, err := parseConfig(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if err := cfg.readEndTokens(filepath.Join(dir, "generation_config.json")); err != nil {
		return nil, err
	}
	return cfg, nil
}

func parseConfig(data []byte) (*Config, error) {
	var common struct {
		ModelType    string         `json:"model_type"`
		DType        string         `json:"dtype"`
		TorchDType   string         `json:"torch_dtype"`
		EndTokens    tokenList      `json:"eos_token_id"`
		Quantization map[string]any `json:"quantization_config"`
	}
	if err := decodeJSON(data, &common); err != nil {
		return nil, err
	}
	defaults, ok := architectures[common.ModelType]
	if !ok {
		supported := strings.Join(slices.Sorted(maps.Keys(architectures)), ", ")
		return nil, fmt.Errorf("the architecture (model_type) %q is not supported: choose a model of type %s", common.ModelType, supported)
	}
	if len(common.Quantization) > 0 {
		return nil, errors.New("quantization_config: quantized checkpoints are not supported: choose the model's BF16, F16 or F32 version")
	}
	family := defaults()
	if err := decodeJSON(data, family); err != nil {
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
	digest := sha256.Sum256(append(settings, common.ModelType...))
	return &Config{
		Vocabulary:   s.Vocabulary,
		MaxPositions: s.MaxPositions,
		DType:        declaredDType(common.DType, common.TorchDType),
		EndTokens:    common.EndTokens,
		Digest:       hex.EncodeToString(digest[:]),
		shape:        s,
		build:        family.build,
	}, nil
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

// size is one named dimension in config.json.
type size struct {
	key        string
	value, max int
}

// Bounds on sizes, far above any published model's, that keep their products from overflowing.
const (
	maxCount     = 1 << 10 // layers, heads, and values in a head
	maxWidth     = 1 << 20
	maxPositions = 1 << 26
)

func checkEpsilon(key string, epsilon float64) error {
	if epsilon <= 0 || epsilon > 1 {
		return fmt.Errorf("%s is %g: it must be above 0, and at most 1", key, epsilon)
	}
	return nil
}

func checkSizes(sizes ...size) error {
	for _, s := range sizes {
		if s.value < 1 || s.value > s.max {
			return fmt.Errorf("%s is %d or missing: it must be from 1 to %d", s.key, s.value, s.max)
		}
	}
	return nil
}
