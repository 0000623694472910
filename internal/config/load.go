package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"
)

// A File is a YAML file's name, for messages, and its content. The zero File
// sets nothing.
type File struct {
	Name string
	Data []byte
}

// ReadFile reads a YAML file, but not far past the size limit. The path "-" is
// standard input, and "" is no file.
func ReadFile(path string) (File, error) {
	switch path {
	case "":
		return File{}, nil
	case "-":
		return readLimited("standard input", os.Stdin)
	}
	f, err := os.Open(path)
	if err != nil {
		return File{}, readError(path, err)
	}
	defer func() { _ = f.Close() }()
	return readLimited(path, f)
}

func readLimited(name string, r io.Reader) (File, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if err != nil {
		return File{}, readError(name, err)
	}
	return File{Name: name, Data: data}, nil
}

func readError(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot read %s: %w: give the path of a YAML file", name, err)
}

// An Override is a value from the command line. It replaces the file's value
// before anything is checked, and then passes the same checks.
type Override struct {
	// Flag is how messages name it, such as "--max_batch_size".
	Flag string
	// Key is a dotted path, such as "kv_cache_config.max_tokens".
	Key   string
	Value string
}

// LoadWorker returns the defaults, changed by the file and then the overrides.
// The result may be used only if [Findings.Err] is nil.
func LoadWorker(file File, overrides ...Override) (Worker, Findings) {
	var d decoder
	w := DefaultWorker()
	d.decodeWorker(d.read(file, overrides), &w)
	return w, d.sorted()
}

// LoadDisagg is [LoadWorker] for the router's file.
func LoadDisagg(file File, overrides ...Override) (Disagg, Findings) {
	var d decoder
	c := DefaultDisagg()
	d.decodeStruct(d.inherit(d.read(file, overrides)), reflect.ValueOf(&c).Elem())
	return c, d.sorted()
}

func (d *decoder) read(file File, overrides []Override) *value {
	root := d.parse(file.Name, file.Data)
	for _, o := range overrides {
		root = root.with(o.Key, value{kind: scalar, text: o.Value, source: o.Flag})
	}
	return root
}

func (d *decoder) decodeWorker(v *value, w *Worker) {
	for _, child := range v.children {
		key, ok := synonyms[child.name]
		if !ok {
			continue
		}
		v = v.without(child.name)
		if winner := v.at(key); !winner.isSet() {
			v = v.with(key, *child)
		} else if child.isSet() && !child.equal(winner) {
			d.report(NoEffect, child, "has no effect where %s is set too", key)
		}
	}
	d.decodeStruct(v, reflect.ValueOf(w).Elem())
}

// at follows a dotted path, and returns nil if it leads nowhere.
func (v *value) at(path string) *value {
	for name := range strings.SplitSeq(path, ".") {
		v = v.get(name)
	}
	return v
}

// without returns a copy of a mapping that lacks one key.
func (v *value) without(name string) *value {
	out := *v
	out.children = slices.DeleteFunc(slices.Clone(v.children), func(c *value) bool { return c.name == name })
	return &out
}

// with returns a copy of a mapping that has leaf at a dotted path. A value of
// the wrong shape on the way stays, so that it is reported.
func (v *value) with(path string, leaf value) *value {
	name, rest, isNested := strings.Cut(path, ".")
	child := &leaf
	if isNested {
		inner := v.get(name)
		if !inner.isSet() {
			inner = &value{kind: mapping, source: leaf.source, line: leaf.line, path: leaf.path}
		} else if inner.kind != mapping {
			return v
		}
		child = inner.with(rest, leaf)
	}
	child.name = name
	out := v.without(name)
	out.children = append(out.children, child)
	return out
}
