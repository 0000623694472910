package report

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/telemetry"
)

const (
	fetchTimeout = 30 * time.Second
	largestInput = 1 << 30
)

// ReadFile parses the file at path, or standard input if that is "-".
func ReadFile(path string) (Source, error) {
	if path == "-" {
		return read("standard input", os.Stdin)
	}
	if strings.Contains(path, "://") {
		return Source{}, fmt.Errorf("%s is not a file: name a router with --url", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return Source{}, unreadable(path, err)
	}
	defer func() { _ = file.Close() }()
	return read(path, file)
}

func read(name string, from io.Reader) (Source, error) {
	data, err := readBounded(from)
	if err != nil {
		return Source{}, unreadable(name, err)
	}
	return Parse(name, data)
}

func readBounded(from io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(from, largestInput+1))
	if len(data) > largestInput {
		return nil, errors.New("it is over 1 GiB")
	}
	return data, err
}

func unreadable(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot read %s: %w: %s", name, err, readable)
}

// Fetch reads the records that a router keeps. It never asks for /perf_metrics, since that would
// take the entries away from whoever collects them.
func Fetch(ctx context.Context, address, apiKey string) (Source, error) {
	base, err := api.BaseURL(address)
	if err != nil {
		return Source{}, err
	}
	name := base.Redacted() // the report gets passed around
	status, body, err := get(ctx, base.JoinPath(telemetry.RequestsPath).String(), apiKey)
	switch {
	case err != nil:
		return Source{}, fmt.Errorf("cannot read from a router at %s (%w): start one with baton up, name another with --url, or give a file", name, err)
	case status == http.StatusNotFound:
		return Source{}, fmt.Errorf("%s has no %s, so it is not Baton: for TensorRT-LLM, save its %s with curl and give that file",
			name, telemetry.RequestsPath, telemetry.PerfMetricsPath)
	case status == http.StatusUnauthorized:
		return Source{}, fmt.Errorf("%s wants one of its api_keys: export that in BATON_API_KEY", name)
	case status != http.StatusOK:
		return Source{}, fmt.Errorf("%s%s answers %d %s: check that --url names Baton's router", name, telemetry.RequestsPath, status, http.StatusText(status))
	case gjson.GetBytes(body, "requests.#").Raw == "0":
		return Source{}, fmt.Errorf("the router at %s has finished no request yet: send some, with baton chat or baton bench", name)
	}
	source, err := Parse(name+telemetry.RequestsPath, body)
	source.Name = name
	return source, err
}

func get(ctx context.Context, address, apiKey string) (status int, body []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return 0, nil, err
	}
	if apiKey != "" {
		request.Header.Set("Authorization", "Bearer "+apiKey)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, nil, errors.Unwrap(err) // without the URL, which the caller tells
	}
	defer func() { _ = response.Body.Close() }()
	body, err = readBounded(response.Body)
	return response.StatusCode, body, err
}
