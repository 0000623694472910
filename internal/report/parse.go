package report

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/tidwall/gjson"

	"baton/internal/bench"
	"baton/internal/telemetry"
)

const (
	readable = "give a saved /perf_metrics or /baton/requests, a file from perf_metrics_output_dir, or a result of baton bench"
	// longestMs, about 30 years, keeps every sum finite and every time within a time.Duration.
	longestMs = 1e12
)

// Parse reads a saved /perf_metrics of a router or a worker, a saved /baton/requests or a bench
// result, or any number of them or of their entries one after another. An error has name and the line.
func Parse(name string, data []byte) (Source, error) {
	p := parser{data: bytes.TrimPrefix(data, []byte("\uFEFF")), source: Source{Name: name}}
	decoder := jsontext.NewDecoder(bytes.NewReader(p.data))
	for {
		raw, err := decoder.ReadValue()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return Source{}, p.notJSON(err)
		}
		value := gjson.ParseBytes(raw)
		value.Index = int(decoder.InputOffset()) - len(raw)
		if err := p.document(value); err != nil {
			return Source{}, err
		}
	}
	switch {
	case len(bytes.TrimSpace(p.data)) == 0:
		return Source{}, p.errorAt(0, "the file is empty: %s", readable)
	case len(p.source.Requests) == 0 && len(p.source.Results) == 0:
		return Source{}, p.errorAt(0, "it lists no request: send some first; /perf_metrics also needs return_perf_metrics and perf_metrics_max_requests, and each reading empties it")
	}
	return p.source, nil
}

// A parser's values have their offset in data as their Index.
type parser struct {
	data   []byte
	source Source
}

func (p *parser) errorAt(offset int, format string, args ...any) error {
	line := 1 + bytes.Count(p.data[:min(offset, len(p.data))], []byte("\n"))
	return fmt.Errorf("%s:%d: %s", p.source.Name, line, fmt.Sprintf(format, args...))
}

func (p *parser) notJSON(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return p.errorAt(len(bytes.TrimRight(p.data, " \t\r\n")), "it ends in the middle of a value, so it was cut off: save it again, or remove the unfinished entry")
	}
	offset := 0
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		offset, err = int(syntax.ByteOffset), syntax.Err
	}
	return p.errorAt(offset, "this is not JSON (%v): %s", err, readable)
}

func (p *parser) document(value gjson.Result) error {
	switch {
	case value.IsArray():
		return each(value, p.entry)
	case member(value, "kind").Str == bench.Kind:
		return p.result(value)
	case member(value, "requests").IsArray() && member(value, "version").Exists():
		if err := p.checkVersion(value, telemetry.RecordsVersion); err != nil {
			return err
		}
		return each(member(value, "requests"), p.record)
	}
	return p.entry(value)
}

func (p *parser) record(value gjson.Result) error {
	var r telemetry.Request
	if err := p.decode(value, &r); err != nil {
		return err
	}
	if r.ID == "" || r.Start.IsZero() {
		return p.errorAt(value.Index, "the request has no id or no start: %s", readable)
	}
	return p.keep(value, r)
}

func (p *parser) keep(value gjson.Result, r telemetry.Request) error {
	sum, valid := 0.0, areDurations(r.TTFT, r.Total)
	for _, ms := range r.Stages {
		sum, valid = sum+ms, valid && areDurations(ms)
	}
	if !valid || math.Abs(sum-r.TTFT) > 1 {
		return p.errorAt(value.Index, "the request's times are out of range, or its stages do not add up to its time to first token: remove it")
	}
	p.source.Requests = append(p.source.Requests, r)
	return nil
}

func (p *parser) result(value gjson.Result) error {
	var result bench.Result
	if err := cmp.Or(p.checkVersion(value, bench.Version), p.decode(value, &result)); err != nil {
		return err
	}
	samples := 0
	for i, run := range result.Runs {
		samples += len(run.Samples)
		if records := value.Get(fmt.Sprintf("runs.%d.records", i)); records.IsArray() {
			if err := each(records, p.record); err != nil {
				return err
			}
		}
		for j, s := range run.Samples {
			if !areDurations(s.DueMs, s.TTFTMs, s.TotalMs) {
				return p.errorAt(value.Get(fmt.Sprintf("runs.%d.samples.%d", i, j)).Index, "the sample's times are out of range: remove it")
			}
		}
	}
	if samples == 0 {
		return p.errorAt(value.Index, "the result has no samples: run baton bench again")
	}
	p.source.Results = append(p.source.Results, result)
	return nil
}

// checkVersion passes a value with no version, as TensorRT-LLM's are.
func (p *parser) checkVersion(value gjson.Result, known int) error {
	if version := member(value, "version"); version.Exists() && version.Num != float64(known) {
		return p.errorAt(version.Index, "its format has version %.20q, and this Baton reads %d: use the Baton that wrote it", version.String(), known)
	}
	return nil
}

func (p *parser) decode(value gjson.Result, into any) error {
	err := json.Unmarshal([]byte(value.Raw), into, skipTextIDs)
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		return p.errorAt(value.Index+int(semantic.ByteOffset), "the value of %.80q is of the wrong kind: %s", semantic.JSONPointer.LastToken(), readable)
	} else if err != nil {
		return p.errorAt(value.Index, "%v", err)
	}
	return nil
}

// member finds nothing in a string, where gjson would look for JSON.
func member(value gjson.Result, name string) gjson.Result {
	if !value.IsObject() {
		return gjson.Result{}
	}
	return value.Get(name)
}

func each(array gjson.Result, do func(gjson.Result) error) (err error) {
	array.ForEach(func(_, element gjson.Result) bool {
		err = do(element)
		return err == nil
	})
	return err
}

func areDurations(milliseconds ...float64) bool {
	for _, ms := range milliseconds {
		if ms < 0 || ms > longestMs {
			return false
		}
	}
	return true
}
