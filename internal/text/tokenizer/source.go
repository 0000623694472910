package tokenizer

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"baton/internal/gguf"
)

const (
	mainFile     = "tokenizer.json"
	settingsFile = "tokenizer_config.json"
)

// source returns one of a tokenizer's files, and the path that errors name it by.
type source func(name string) (data []byte, path string, err error)

// open gives a GGUF file the look of a folder, so that both are read, hashed and sent to routers alike.
func open(model string) (source, error) {
	if !gguf.Is(model) {
		return func(name string) ([]byte, string, error) {
			path := filepath.Join(model, name)
			data, err := os.ReadFile(path)
			return data, path, err
		}, nil
	}
	file, err := gguf.Read(model)
	if err != nil {
		return nil, err
	}
	return func(name string) ([]byte, string, error) {
		data, err := translate(file.Metadata, name)
		if err != nil {
			err = &fs.PathError{Op: "read", Path: model, Err: err}
		}
		return data, model, err
	}, nil
}

// Exists is false only for a folder or a GGUF file that is known to have no tokenizer.
func Exists(model string) bool {
	if gguf.Is(model) {
		file, err := gguf.Read(model)
		return err != nil || file.Has(gguf.TokensKey)
	}
	_, err := os.Stat(filepath.Join(model, mainFile))
	return !errors.Is(err, fs.ErrNotExist)
}

// Export returns, by name, the files of a folder from which Load gets the same tokenizer as from model.
func Export(model string) (map[string]string, error) {
	files, err := open(model)
	if err != nil {
		return nil, err
	}
	exported := map[string]string{}
	for _, name := range []string{mainFile, settingsFile, "special_tokens_map.json", "config.json"} {
		data, _, err := files(name)
		if err == nil {
			exported[name] = string(data)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return exported, nil
}
