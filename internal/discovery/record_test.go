package discovery

import (
	"encoding/json/v2"
	"net/url"
	"strings"
	"testing"
)

const sampleID = "CONTEXT-10.0.0.5:8001-1780000000000-42-007"

var sampleRecords = map[string]string{ // and what is read, or a part of the reason
	`{"worker_id": "ID", "host": "10.0.0.5", "port": 8001, "role": 0}`:           "CONTEXT@10.0.0.5:8001",
	`{"worker_id": "ID", "host": "fd00::5", "port": 8001, "role": 1, "more": 1}`: "GENERATION@[fd00::5]:8001",
	`{"worker_id": "ID", "host": "[::1]", "port": 1, "role": 1}`:                 "GENERATION@[::1]:1",
	`{"worker_id": "ID", "host": "node-1.test", "port": 8001, "role": 2}`:        "role",
	`{"worker_id": "ID", "host": "node-1.test", "port": 8001}`:                   "role",
	`{"worker_id": "ID", "host": "0.0.0.0", "port": 8001, "role": 0}`:            "dialled",
	`{"worker_id": "ID", "host": "a/b@c", "port": 8001, "role": 0}`:              "dialled",
	`{"worker_id": "ID", "host": "a", "port": 65536, "role": 0}`:                 "dialled",
	`{"worker_id": "other", "host": "a", "port": 1, "role": 0}`:                  "worker_id",
	`{"worker_id": "ID", "host": "a", "port": "1", "role": 0}`:                   "JSON",

	`{"model": "m", "timestamp": "2026-01-02T03:04:05.678901", "server_role": "CONTEXT", "url": "http://[::1]:8001"}`: "CONTEXT@[::1]:8001",
	`{"model": "m", "server_role": "CONTEXT", "server_type": "generation", "url": "http://a:1"}`:                      "GENERATION@a:1",
	`{"model": "m", "server_role": "CONTEXT", "url": "http://a"}`:                                                     "dialled",
}

func parseSample(value string) (entry, error) {
	if strings.Contains(value, `"model"`) {
		return parseMetadata(metadataPrefix+"x", value)
	}
	return clusterParser("")("/trtllm-disagg//workers/"+sampleID, strings.ReplaceAll(value, "ID", sampleID))
}

func TestReadingRecords(t *testing.T) {
	for value, want := range sampleRecords {
		e, err := parseSample(value)
		if err == nil && spell([]Member{e.Member}) != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %+v, %v; want %s", value, e, err, want)
		}
	}
}

// TensorRT-LLM's router cannot read a record with any other field.
func TestARecordHasExactlyTensorRTLLMsFields(t *testing.T) {
	e := newEntries("10.0.0.5", 8001, asGeneration, 1780000000000)[0]
	key, record := clusterWriter("")(e)
	value, err := json.Marshal(record)
	want := `{"worker_id":"` + e.ID + `","host":"10.0.0.5","port":8001,"role":1}`
	if err != nil || string(value) != want || !strings.HasPrefix(key, "/trtllm-disagg//workers/GENERATION-10.0.0.5:8001-1780000000000-") {
		t.Errorf("got %s = %s, %v", key, value, err)
	}
}

// Whatever is accepted is a bare address, which adds no user, path or query to a URL.
func FuzzRecord(f *testing.F) {
	for value := range sampleRecords {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		e, err := parseSample(value)
		if err != nil {
			return
		}
		if u, err := url.Parse("http://" + e.Address()); err != nil || u.Host != e.Address() || u.Hostname() != e.Host || roleNames[e.Role] == "" {
			t.Errorf("%+v gives the URL %v, %v", e, u, err)
		}
	})
}
