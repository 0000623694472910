package weights

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"baton/internal/device"
	"baton/internal/gguf"
)

// ggufTypes has Q4_1 because Q4_0 files hold some. It is read as Q5_1, which has room for it.
var ggufTypes = map[string]device.DType{
	"F32": device.F32, "F16": device.F16, "BF16": device.BF16,
	"Q8_0": device.Q8_0, "Q4_0": device.Q4_0, "Q4_1": device.Q5_1, "Q5_0": device.Q5_0, "Q5_1": device.Q5_1,
	"Q4_K": device.Q4_K, "Q5_K": device.Q5_K, "Q6_K": device.Q6_K,
}

// ggufSet is a Set of GGUF files. It takes the names of Hugging Face's checkpoints, and
// undoes what conversion did to the values, except that every matrix is [out, in].
type ggufSet struct {
	model  *gguf.Model
	shards []*shard
	// interleavedHeads is the number of heads of each module whose rows conversion has reordered.
	interleavedHeads map[string]int
	digest           func() (string, error)
}

// ReadGGUF is gguf.Read with the remedy that suits where a damaged file is kept.
func ReadGGUF(path string) (*gguf.Model, error) {
	model, err := gguf.Read(path)
	if damaged, ok := errors.AsType[*gguf.CorruptError](err); ok {
		return nil, corrupt(damaged.Path, damaged.Cause)
	}
	return model, err
}

func openGGUF(path string) (Set, error) {
	model, err := ReadGGUF(path)
	if err != nil {
		return nil, err
	}
	s := &ggufSet{model: model}
	s.digest = sync.OnceValues(func() (string, error) { return hashShards("gguf", s.shards) })
	if model.Text("general.architecture") == "llama" {
		heads := model.Int("llama.attention.head_count", 0)
		s.interleavedHeads = map[string]int{"attn_q": heads, "attn_k": model.Int("llama.attention.head_count_kv", heads)}
	}
	for _, part := range model.Files {
		file, err := os.Open(part.Path)
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.shards = append(s.shards, &shard{File: file})
	}
	return s, nil
}

func (s *ggufSet) Source(name string, shape ...int) (device.Source, error) {
	const remedy = "the file disagrees with its own metadata, so download or convert it again"
	name = GGUFName(name)
	t, ok := s.model.Tensors[name]
	if !ok {
		return device.Source{}, fmt.Errorf("load %s: %s has no such tensor; %s", name, s.shards[0].Name(), remedy)
	}
	file := s.shards[t.Part]
	dtype, ok := ggufTypes[t.Type.String()]
	if !ok || dtype.Quantized() && len(shape) == 1 {
		return device.Source{}, fmt.Errorf("load %s from %s: type %s is not supported; choose a file in Q4_0, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0, F16, BF16 or F32, such as Q4_K_M", name, file.Name(), t.Type)
	}
	if !slices.Equal(t.Shape, shape) {
		return device.Source{}, fmt.Errorf("load %s from %s: shape %v, want %v; %s", name, file.Name(), t.Shape, shape, remedy)
	}
	var data io.ReaderAt = io.NewSectionReader(file, t.Offset, t.Size)
	if heads := s.interleavedHeads[moduleOf(name)]; heads > 0 {
		if shape[0]%(2*heads) != 0 {
			return device.Source{}, fmt.Errorf("load %s from %s: %d rows do not make %d heads; %s", name, file.Name(), shape[0], heads, remedy)
		}
		rows := int64(shape[0])
		data = computed{t.Size / rows, rows, interleaved{data, t.Size / rows, rows / int64(heads)}.fill}
	}
	if t.Type.String() == "Q4_1" {
		data = computed{int64(dtype.Size()), t.Size / q4_1Bytes, narrowBlocks{data}.fill}
	}
	return device.Source{Name: name, DType: dtype, Shape: slices.Clone(shape), Data: data}, nil
}

func (s *ggufSet) Has(name string) bool {
	_, ok := s.model.Tensors[GGUFName(name)]
	return ok
}

func (s *ggufSet) Digest() (string, error) { return s.digest() }

func (s *ggufSet) Close() error { return closeShards(s.shards) }

// ggufModules renames the modules of Llama, Qwen and GPT-2.
var ggufModules = map[string]string{
	"embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output",
	"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm",
	"self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v", "self_attn.o_proj": "attn_output",
	"self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm",
	"mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down",

	"wte": "token_embd", "wpe": "position_embd", "ln_f": "output_norm", "ln_1": "attn_norm", "ln_2": "ffn_norm",
	"attn.c_attn": "attn_qkv", "attn.c_proj": "attn_output", "mlp.c_fc": "ffn_up", "mlp.c_proj": "ffn_down",
}

var checkpointName = regexp.MustCompile(`^(?:model\.|transformer\.)?(?:(?:layers|h)\.(\d+)\.)?(.+)\.(weight|bias)$`)

// GGUFName is what GGUF files call a checkpoint's tensor. Any other name stays.
func GGUFName(name string) string {
	match := checkpointName.FindStringSubmatch(name)
	if match == nil || ggufModules[match[2]] == "" {
		return name
	}
	if name = ggufModules[match[2]] + "." + match[3]; match[1] != "" {
		return "blk." + match[1] + "." + name
	}
	return name
}

// moduleOf is "attn_q" for "blk.0.attn_q.weight".
func moduleOf(name string) string {
	words := strings.Split(name, ".")
	return words[max(len(words)-2, 0)]
}

// interleaved is queries or keys whose values that rotate together are neighbours.
type interleaved struct {
	stored             io.ReaderAt
	rowBytes, headRows int64
}

// fill puts the even rows of each head before its odd ones.
func (v interleaved) fill(dst []byte, row int64) error {
	for half := v.headRows / 2; len(dst) > 0; dst, row = dst[v.rowBytes:], row+1 {
		within := row % v.headRows
		if err := readFull(v.stored, dst[:v.rowBytes], (row-within+within%half*2+within/half)*v.rowBytes); err != nil {
			return err
		}
	}
	return nil
}

const q4_1Bytes = 20

// narrowBlocks is blocks of Q4_1: a scale, a minimum, and four bits of each value.
type narrowBlocks struct{ stored io.ReaderAt }

// fill makes blocks of Q5_1, whose fifth bits, all zero here, follow the minimum.
func (b narrowBlocks) fill(dst []byte, first int64) error {
	const scaleBytes, fifthBitBytes = 4, 4
	count := len(dst) / (q4_1Bytes + fifthBitBytes)
	src := make([]byte, count*q4_1Bytes)
	if err := readFull(b.stored, src, first*q4_1Bytes); err != nil {
		return err
	}
	dst = dst[:0]
	for block := range slices.Chunk(src, q4_1Bytes) {
		dst = append(append(append(dst, block[:scaleBytes]...), 0, 0, 0, 0), block[scaleBytes:]...)
	}
	return nil
}

// Floats reads a whole tensor that is not quantized.
func Floats(source device.Source) ([]float32, error) {
	count, _ := valueCount(source.Shape) // its set has accepted the shape
	values, raw := make([]float32, count), make([]byte, count*int64(source.DType.Size()))
	if err := readFull(source.Data, raw, 0); err != nil {
		return nil, fmt.Errorf("read %s: %w", source.Name, err)
	}
	decodeAll(values, raw, source.DType)
	return values, nil
}
