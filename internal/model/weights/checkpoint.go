package weights

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"baton/internal/device"
	"baton/internal/gguf"
)

var loadable = map[string]device.DType{"F32": device.F32, "F16": device.F16, "BF16": device.BF16}

// checkpoint is a Set of safetensors files, or of a TorchFile.
type checkpoint struct {
	path    string // of the single file or the index
	shards  []*shard
	tensors map[string]tensor
	digest  func() (string, error)
}

type tensor struct {
	entry
	shard *shard
}

// Open checks the structure of a GGUF file, a TorchFile, or the safetensors checkpoint
// in a folder, single or sharded, without reading the tensors.
func Open(path string) (Set, error) {
	if gguf.Is(path) {
		return openGGUF(path)
	}
	return openCheckpoint(path)
}

func openCheckpoint(path string) (Set, error) {
	c := &checkpoint{path: path, tensors: map[string]tensor{}}
	c.digest = sync.OnceValues(func() (string, error) { return hashShards("safetensors", c.shards) })
	add := c.addFolder
	if filepath.Base(path) == TorchFile {
		add = c.addShard
	}
	if err := add(path); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *checkpoint) addFolder(dir string) error {
	files, err := os.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("read the model's folder: %w", err)
	}
	has := func(name string) bool {
		return slices.ContainsFunc(files, func(f os.DirEntry) bool { return f.Name() == name })
	}
	switch {
	case has(SingleFile):
		c.path = filepath.Join(dir, SingleFile)
		return c.addShard(c.path)
	case has(IndexFile):
		c.path = filepath.Join(dir, IndexFile)
		return c.addIndexedShards(dir)
	}
	return noCheckpoint(dir, files)
}

func noCheckpoint(dir string, files []os.DirEntry) error {
	remedy := "copy the weights there, or set load_format: dummy to run without them"
	for _, f := range files {
		switch filepath.Ext(f.Name()) {
		case ".safetensors":
			return fmt.Errorf("%s has %s but no %s or %s: copy the index there, or rename a single file", dir, f.Name(), SingleFile, IndexFile)
		case gguf.Extension:
			remedy = fmt.Sprintf("to serve a GGUF file, give its path, such as %s", filepath.Join(dir, f.Name()))
		case ".bin", ".pt", ".pth":
			remedy = fmt.Sprintf("only safetensors and GGUF are supported, so convert %s or get the model in such a format", f.Name())
		}
	}
	return fmt.Errorf("%s has no %s or %s: %s", dir, SingleFile, IndexFile, remedy)
}

func (c *checkpoint) addIndexedShards(dir string) error {
	data, err := os.ReadFile(c.path)
	if err != nil {
		return err
	}
	index, err := ParseIndex(data)
	if err != nil {
		return corrupt(c.path, err)
	}
	for _, name := range index.Shards() {
		if err := c.addShard(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(index)) {
		if t, ok := c.tensors[name]; !ok || t.shard.Name() != filepath.Join(dir, index[name]) {
			return fmt.Errorf("%s puts tensor %q in %s, which lacks it: download or copy the model again", c.path, name, index[name])
		}
	}
	return nil
}

func (c *checkpoint) addShard(path string) error {
	s, err := openShard(path)
	if err != nil {
		return err
	}
	c.shards = append(c.shards, s)
	for _, e := range s.entries {
		if other, ok := c.tensors[e.name]; ok {
			return fmt.Errorf("tensor %q is in both %s and %s: download or copy the model again", e.name, other.shard.Name(), path)
		}
		c.tensors[e.name] = tensor{e, s}
	}
	return nil
}

const wrongConfig = "check that config.json belongs to these weights"

func (c *checkpoint) Source(name string, shape ...int) (device.Source, error) {
	if c.holds(name + blocksSuffix) {
		return c.mxfp4(name, shape)
	}
	t, err := c.find(name, shape)
	if err != nil {
		return device.Source{}, err
	}
	if t.dtype == "F8_E4M3" {
		return c.fp8(t)
	}
	dtype, ok := loadable[t.dtype]
	if !ok {
		return device.Source{}, t.errorf("dtype %s is not supported; use a checkpoint in BF16, F16, F32, FP8 (E4M3) or MXFP4", t.dtype)
	}
	return device.Source{Name: name, DType: dtype, Shape: slices.Clone(shape), Data: t.data()}, nil
}

func (c *checkpoint) find(name string, shape []int) (tensor, error) {
	t, ok := c.tensors[name]
	if !ok {
		return t, fmt.Errorf("load %s: %s has no such tensor; %s", name, c.path, wrongConfig)
	}
	if !slices.Equal(t.shape, shape) {
		return t, t.errorf("shape %v, want %v; %s", t.shape, shape, wrongConfig)
	}
	return t, nil
}

func (t tensor) data() io.ReaderAt { return io.NewSectionReader(t.shard, t.begin, t.end-t.begin) }

func (t tensor) errorf(format string, args ...any) error {
	return fmt.Errorf("load %s from %s: %w", t.name, t.shard.Name(), fmt.Errorf(format, args...))
}

func (c *checkpoint) Has(name string) bool { return c.holds(name) || c.holds(name+blocksSuffix) }

func (c *checkpoint) holds(name string) bool {
	_, ok := c.tensors[name]
	return ok
}

// storedAs reports whether every tensor that can be loaded has this precision.
func (c *checkpoint) storedAs(dtype device.DType) bool {
	for _, t := range c.tensors {
		if stored, ok := loadable[t.dtype]; ok && stored != dtype {
			return false
		}
	}
	return true
}

func (c *checkpoint) Close() error { return closeShards(c.shards) }

func closeShards(shards []*shard) (err error) {
	for _, s := range shards {
		err = errors.Join(err, s.Close())
	}
	return err
}
