package weights

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

// A checkpoint is SingleFile or, failing that, the shards that IndexFile lists.
const (
	SingleFile = "model.safetensors"
	IndexFile  = "model.safetensors.index.json"
)

// Index maps each tensor of a sharded checkpoint to its file.
type Index map[string]string

// ParseIndex reads the contents of IndexFile. Every file name in the result is
// a clean relative path that stays inside the model's folder.
func ParseIndex(data []byte) (Index, error) {
	var stored struct {
		WeightMap Index `json:"weight_map"`
	}
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("it is not a shard index (%w)", err)
	}
	if len(stored.WeightMap) == 0 {
		return nil, errors.New("its weight_map is missing or empty")
	}
	for _, shard := range stored.WeightMap.Shards() {
		if !filepath.IsLocal(shard) || filepath.Clean(shard) != shard || strings.ContainsFunc(shard, unicode.IsControl) {
			return nil, fmt.Errorf("shard %q is not a plain path inside the model's folder", shard)
		}
		if filepath.Ext(shard) != ".safetensors" {
			return nil, fmt.Errorf("shard %q is not a .safetensors file", shard)
		}
	}
	return stored.WeightMap, nil
}

// Shards lists the files, sorted.
func (x Index) Shards() []string {
	return slices.Compact(slices.Sorted(maps.Values(x)))
}
