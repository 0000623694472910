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
	build   func(*loader) network
}

// storage is how the weights differ from those of a plain checkpoint.
type storage struct {
	outputsFirst bool // every matrix is [out, in], whatever the architecture's habit
	ropeDivisors bool
	quantizeTo   device.DType // or 0
}

// Quantize makes the model's matrices Q8_0 or Q4_0 as they load. The output
// layer, which suffers most, is Q8_0 in both cases.
func (c *Config) Quantize(dtype device.DType) {
	digest := sha256.Sum256([]byte(c.Digest + dtype.String()))
	c.storage.quantizeTo, c.Digest = dtype, hex.EncodeToString(digest[:])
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
		return nil, unsupportedArchitecture("model_type", common.ModelType)
	}
	if len(common.Quantization) > 0 {
		return nil, errors.New("quantization_config: quantized checkpoints are not supported: choose the model's BF16, F16 or F32 version, or a GGUF file")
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

func unsupportedArchitecture(key, name string) error {
	supported := strings.Join(slices.Sorted(maps.Keys(architectures)), ", ")
	return fmt.Errorf("the architecture (%s) %q is not supported: choose a model of type %s", key, name, supported)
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
