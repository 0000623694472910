package bench

import (
	"bufio"
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"strings"

	"baton/internal/api"
)

// readLines decodes the JSON object on each line that is not blank, up to limit
// of them if that is not 0, and gives it to use. example shows a good line.
func readLines[T any](name string, r io.Reader, limit int, example string, use func(T) error) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, api.MaxBodyBytes)
	number, used := 0, 0
	for (limit == 0 || used < limit) && lines.Scan() {
		number++
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		if used++; used > MaxRequests {
			return fmt.Errorf("%s:%d: a run has at most %d requests: take fewer with --requests", name, number, MaxRequests)
		}
		var value T
		err := explainJSON(json.Unmarshal(line, &value))
		if err == nil {
			err = use(value)
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w: write one object on each line, such as %s", name, number, err, example)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("%s:%d: the line is over %d MiB: write one object on each line", name, number+1, api.MaxBodyBytes>>20)
	case err != nil:
		return fmt.Errorf("%s:%d: %w", name, number+1, err)
	case used == 0:
		return fmt.Errorf("%s:1: the file is empty: write one object on each line, such as %s", name, example)
	}
	return nil
}

// explainJSON speaks of the file's fields, where the decoder speaks of Go's types.
func explainJSON(err error) error {
	semantic, isSemantic := errors.AsType[*json.SemanticError](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the line is cut short")
	case !isSemantic:
		return fmt.Errorf("the line is not JSON (%s)", strings.TrimPrefix(err.Error(), "jsontext: "))
	case semantic.JSONPointer == "":
		return errors.New("the line is not a JSON object")
	}
	return fmt.Errorf("%s has the wrong type or is out of range", semantic.JSONPointer[1:])
}

// checkTokens takes a count that a file may have left out.
func checkTokens(field string, n *int) error {
	switch {
	case n == nil:
		return fmt.Errorf("%s is missing", field)
	case *n < 1 || *n > maxTokens:
		return fmt.Errorf("%s is %d, but must be from 1 to %d", field, *n, maxTokens)
	}
	return nil
}
