package placement

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// maxGaugeLine is room for the longest line of a Prometheus page.
const maxGaugeLine = 1 << 20

// sample is one series of a gauge.
type sample struct {
	labels map[string]string
	value  float64
}

// label is 0 unless the label is a count.
func (s sample) label(name string) int {
	count, err := strconv.ParseUint(s.labels[name], 10, 31)
	if err != nil {
		return 0
	}
	return int(count)
}

// gauges reads some of a worker's Prometheus series, by name. A worker without the page has none.
func (w peer) gauges(ctx context.Context, names []string) (page map[string][]sample, err error) {
	_, err = w.fetch(ctx, http.MethodGet, "/metrics", func(body io.Reader) (err error) {
		page, err = readGauges(body, names)
		return err
	})
	if isAbsent(err) {
		return nil, nil
	}
	return page, err
}

// readGauges parses only the lines that it wants, of the thousands that histograms make.
func readGauges(body io.Reader, names []string) (map[string][]sample, error) {
	var wanted bytes.Buffer
	lines := bufio.NewScanner(body)
	for lines.Buffer(nil, maxGaugeLine); lines.Scan(); {
		line := lines.Bytes()
		if end := bytes.IndexAny(line, "{ "); end > 0 && slices.ContainsFunc(names, func(name string) bool { return name == string(line[:end]) }) {
			wanted.Write(line)
			wanted.WriteByte('\n')
		}
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&wanted)
	if err != nil {
		return nil, err
	}
	page := map[string][]sample{}
	for name, family := range families {
		for _, series := range family.GetMetric() {
			s := sample{map[string]string{}, series.GetUntyped().GetValue()}
			for _, pair := range series.GetLabel() {
				s.labels[pair.GetName()] = pair.GetValue()
			}
			page[name] = append(page[name], s)
		}
	}
	return page, nil
}

// loadGauges names an engine's gauges of load, as various releases do, and the label of a rank.
type loadGauges struct {
	rank                   string
	running, waiting, used []string
}

func (g loadGauges) names() []string { return slices.Concat(g.running, g.waiting, g.used) }

// read returns the ranks' loads in order. Of one rank's series it takes the largest, since each of its processes may have one.
func (g loadGauges) read(page map[string][]sample) (loads []rankLoad) {
	values := map[int][3]float64{}
	for i, names := range [][]string{g.running, g.waiting, g.used} {
		for _, name := range names {
			for _, s := range page[name] {
				v := values[s.label(g.rank)]
				if s.value > v[i] { // which NaN is not
					v[i] = min(s.value, math.MaxInt16)
				}
				values[s.label(g.rank)] = v
			}
		}
	}
	for _, rank := range slices.Sorted(maps.Keys(values)) {
		loads = append(loads, rankLoad{int(values[rank][0]), int(values[rank][1]), values[rank][2]})
	}
	return loads
}
