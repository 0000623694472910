package config

import (
	"cmp"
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

// LoadWorker returns the defaults, changed by the file and then the overrides.
// The result may be used only if [Findings.Err] is nil.
func LoadWorker(file File, overrides ...Override) (Worker, Findings) {
	var d decoder
	root := d.parse(file.Name, file.Data)
	for _, o := range overrides {
		root = d.override(root, "", o)
	}
	w := DefaultWorker()
	d.decodeWorker(root, &w)
	return w, d.sorted()
}

// LoadDisagg is [LoadWorker] for a router whose workers somebody else starts.
func LoadDisagg(file File, overrides ...Override) (Disagg, Findings) {
	var d decoder
	c := d.decodeDisagg(d.inherit(d.parse(file.Name, file.Data)), overrides, DefaultDisagg())
	return c, d.sorted()
}

// LoadDeployment is [LoadWorker] for a router and the workers that are started
// with it. The file is a router's, or else holds the options of every worker.
// All workers are Baton's then, so the defaults are least_work and generation_first.
func LoadDeployment(file File, overrides ...Override) (Disagg, Findings) {
	d := decoder{startsWorkers: true}
	root := d.parse(file.Name, file.Data)
	if kindOf(root) == DisaggFile {
		root = d.inherit(root)
	} else {
		root = inBothSections(root)
	}
	defaults := DefaultDisagg()
	defaults.ContextServers.Router.Type, defaults.GenerationServers.Router.Type = RouterLeastWork, RouterLeastWork
	defaults.ScheduleStyle = GenerationFirst
	c := d.decodeDisagg(root, overrides, defaults)
	return c, d.sorted()
}

// decodeDisagg takes a file whose sections have inherited their keys.
func (d *decoder) decodeDisagg(root *value, overrides []Override, c Disagg) Disagg {
	for _, o := range overrides {
		root = d.overrideDisagg(root, o)
	}
	d.decodeStruct(root, reflect.ValueOf(&c).Elem())
	return c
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
			d.report(NoEffect, child, "has no effect where %s is set too", cmp.Or(winner.path, winner.source))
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
