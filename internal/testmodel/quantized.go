package testmodel

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"baton/internal/device"
)

// ggufTypes gives each type's number in a file, and where the float16 scales of a block lie.
var ggufTypes = map[device.DType]struct {
	id     uint32
	scales []int
}{
	device.F32: {0, nil}, device.Q4_0: {2, []int{0}}, device.Q5_0: {6, []int{0}}, device.Q5_1: {7, []int{0, 2}},
	device.Q8_0: {8, []int{0}}, device.Q4_K: {12, []int{0, 2}}, device.Q5_K: {13, []int{0, 2}}, device.Q6_K: {14, []int{208}},
}

// Quantized writes a random GGUF Llama of one layer, wide enough for K types, and
// returns its path. Its matrices take the types in turn. It has 384 tokens, and
// neither a tokenizer nor a recording.
func Quantized(tb testing.TB, dtypes ...device.DType) string {
	tb.Helper()
	const hidden, kvWidth, vocabulary = 256, 64, 384
	f := ggufDraft{random: rand.New(rand.NewPCG(uint64(dtypes[0]), 3))}
	f.key("general.architecture", 8, appendText(nil, "llama"))
	f.key("llama.attention.layer_norm_rms_epsilon", 6, binary.LittleEndian.AppendUint32(nil, math.Float32bits(1e-5)))
	for name, value := range map[string]uint32{
		"context_length": 2048, "block_count": 1, "embedding_length": hidden, "feed_forward_length": hidden,
		"attention.head_count": 8, "attention.head_count_kv": 2,
	} {
		f.key("llama."+name, 4, binary.LittleEndian.AppendUint32(nil, value))
	}
	for i, m := range []struct {
		name string
		out  int
	}{
		{"blk.0.attn_q", hidden}, {"blk.0.attn_k", kvWidth}, {"blk.0.attn_v", kvWidth}, {"blk.0.attn_output", hidden},
		{"blk.0.ffn_gate", hidden}, {"blk.0.ffn_up", hidden}, {"blk.0.ffn_down", hidden}, {"token_embd", vocabulary},
	} {
		dtype := dtypes[i%len(dtypes)]
		f.tensor(m.name, dtype, f.blocks(dtype, hidden*m.out), hidden, m.out)
	}
	ones := slices.Repeat(binary.LittleEndian.AppendUint32(nil, math.Float32bits(1)), hidden)
	for _, name := range []string{"blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"} {
		f.tensor(name, device.F32, ones, hidden)
	}
	path := filepath.Join(tb.TempDir(), "quantized.gguf")
	if err := os.WriteFile(path, f.bytes(), 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}

// ggufDraft is a GGUF file in the making. Its tensors' sizes are multiples of the alignment.
type ggufDraft struct {
	random                *rand.Rand
	keyCount, tensorCount uint64
	keys, tensors, data   []byte
}

func appendText(b []byte, text string) []byte {
	return append(binary.LittleEndian.AppendUint64(b, uint64(len(text))), text...)
}

func (f *ggufDraft) key(name string, valueType uint32, value []byte) {
	f.keyCount++
	f.keys = append(binary.LittleEndian.AppendUint32(appendText(f.keys, name), valueType), value...)
}

func (f *ggufDraft) tensor(module string, dtype device.DType, data []byte, dimensions ...int) {
	f.tensorCount++
	f.tensors = binary.LittleEndian.AppendUint32(appendText(f.tensors, module+".weight"), uint32(len(dimensions)))
	for _, n := range dimensions {
		f.tensors = binary.LittleEndian.AppendUint64(f.tensors, uint64(n))
	}
	f.tensors = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32(f.tensors, ggufTypes[dtype].id), uint64(len(f.data)))
	f.data = append(f.data, data...)
}

// blocks are random, with scales that keep the weights near a tenth in size.
func (f *ggufDraft) blocks(dtype device.DType, values int) []byte {
	exponent := map[device.DType]uint16{device.Q8_0: 4, device.Q4_0: 8, device.Q5_0: 7, device.Q5_1: 6, device.Q4_K: 2, device.Q5_K: 1}[dtype]
	data := make([]byte, dtype.Bytes(values))
	for i := range data {
		data[i] = byte(f.random.Uint32())
	}
	for block := range slices.Chunk(data, dtype.Size()) {
		for _, at := range ggufTypes[dtype].scales {
			binary.LittleEndian.PutUint16(block[at:], uint16(f.random.Uint32())&0x83ff|exponent<<10)
		}
	}
	return data
}

func (f *ggufDraft) bytes() []byte {
	const version, alignment = 3, 32
	header := binary.LittleEndian.AppendUint32([]byte("GGUF"), version)
	header = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(header, f.tensorCount), f.keyCount)
	header = slices.Concat(header, f.keys, f.tensors)
	return slices.Concat(header, make([]byte, -len(header)&(alignment-1)), f.data)
}
