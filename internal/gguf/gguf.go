// Package gguf reads the headers of GGUF files, whole or split: their metadata,
// and where each tensor lies. It checks every count and offset against the file.
// What the keys and tensors mean is left to the model and the tokenizer.
package gguf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// Extension ends the name of every GGUF file.
const Extension = ".gguf"

// Is reports whether a model's path names a GGUF file, and not a folder.
func Is(path string) bool {
	if !strings.HasSuffix(path, Extension) {
		return false
	}
	info, err := os.Stat(path)
	return err != nil || !info.IsDir()
}

// Header is what a file says before its tensors' data.
type Header struct {
	*Metadata
	Tensors []Tensor
}

// File is one file of a model.
type File struct {
	Path string
	Header
}

// Model is a GGUF file, or the parts of a split one.
type Model struct {
	*Metadata // of the first part, which alone describes the model
	Files     []File
	Tensors   map[string]Tensor
}

// CorruptError is a file that breaks the format.
type CorruptError struct {
	Path  string
	Cause error
}

func (e *CorruptError) Error() string {
	return fmt.Sprintf("%s is corrupt: %v; download or copy it again", e.Path, e.Cause)
}

var partName = regexp.MustCompile(`^(.*)-(\d{5})-of-(\d{5})\.gguf$`)

// Parts names all parts of the split file that path is one of, or else only path.
func Parts(path string) []string {
	match := partName.FindStringSubmatch(path)
	if match == nil {
		return []string{path}
	}
	count, _ := strconv.Atoi(match[3]) // five digits
	parts := make([]string, max(count, 1))
	for i := range parts {
		parts[i] = fmt.Sprintf("%s-%05d-of-%s%s", match[1], i+1, match[3], Extension)
	}
	return parts
}

// Read checks the model that path is the file of, or any part of.
func Read(path string) (*Model, error) {
	m := &Model{Tensors: map[string]Tensor{}}
	parts := Parts(path)
	for i, part := range parts {
		header, err := readFile(part)
		if err != nil {
			return nil, err
		}
		if err := m.add(File{part, header}, i, len(parts)); err != nil {
			return nil, err
		}
	}
	m.Metadata = m.Files[0].Metadata
	if want := m.Int("split.tensors.count", len(m.Tensors)); want != len(m.Tensors) {
		return nil, fmt.Errorf("%s promises %d tensors, but its parts have %d: download or copy all parts again", parts[0], want, len(m.Tensors))
	}
	return m, nil
}

func (m *Model) add(f File, index, parts int) error {
	number, count := f.Int("split.no", 0), max(f.Int("split.count", 1), 1)
	if err := f.Err(); err != nil {
		return &CorruptError{f.Path, err}
	}
	if number != index || count != parts {
		return fmt.Errorf("%s is part %d of %d, but its name says %d of %d: keep all parts in one folder, with names that end in -%05d-of-%05d%s and so on",
			f.Path, number+1, count, index+1, parts, 1, count, Extension)
	}
	for _, t := range f.Tensors {
		if other, ok := m.Tensors[t.Name]; ok {
			return fmt.Errorf("tensor %q is in both %s and %s: download or copy all parts again", t.Name, m.Files[other.Part].Path, f.Path)
		}
		t.Part = index
		m.Tensors[t.Name] = t
	}
	m.Files = append(m.Files, f)
	return nil
}

func readFile(path string) (Header, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Header{}, fmt.Errorf("%s is missing: download or copy the model again, with all of its parts", path)
	case err != nil:
		return Header{}, err
	case !info.Mode().IsRegular(): // opening a pipe would wait for ever
		return Header{}, &CorruptError{path, errors.New("it is not a regular file")}
	}
	file, err := os.Open(path)
	if err != nil {
		return Header{}, err
	}
	defer func() { _ = file.Close() }() // only read
	header, err := ReadHeader(file, info.Size())
	if err != nil {
		return Header{}, &CorruptError{path, err}
	}
	return header, nil
}
