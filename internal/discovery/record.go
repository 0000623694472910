package discovery

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"baton/internal/version"
)

// records are a store's values, by key.
type records = map[string]string

// An entry is a record that was understood.
type entry struct {
	Member
	// writtenMS orders the records of one address, since a worker that restarts
	// or changes its role may leave an older one behind. It is 0 if unknown.
	writtenMS int64
}

// A parser's errors quote nothing from the value.
type parser func(key, value string) (entry, error)

const metadataPrefix = "trtllm/"

func clusterPrefix(name string) string { return "/trtllm-disagg/" + name + "/workers/" }

var (
	errNotRecord = errors.New("it is not a worker's record in JSON")
	errRole      = errors.New("its role is neither context nor generation")
	errAddress   = errors.New("it has no host and port that can be dialled")

	hostName = regexp.MustCompile(`^[\w][\w.-]{0,252}$`)
	// workerID is ROLE-HOST:PORT-UNIX_MS-PID-NNN.
	workerID = regexp.MustCompile(`-(\d+)-\d+-\d+$`)
)

func clusterParser(name string) parser {
	return func(key, value string) (entry, error) {
		id, ours := strings.CutPrefix(key, clusterPrefix(name))
		if !ours {
			return entry{}, fmt.Errorf("it is not of the cluster %q: give router and workers the same cluster_name", name)
		}
		e := entry{Member: Member{Role: -1}}
		if json.Unmarshal([]byte(value), &e.Member) != nil {
			return entry{}, errNotRecord
		}
		if e.ID != id {
			return entry{}, errors.New("its worker_id is not the end of its key")
		}
		if parts := workerID.FindStringSubmatch(id); parts != nil {
			e.writtenMS, _ = strconv.ParseInt(parts[1], 10, 64) // too many digits are still an order
		}
		e.Host = strings.TrimSuffix(strings.TrimPrefix(e.Host, "["), "]")
		return e, e.check()
	}
}

func (m Member) check() error {
	if m.Role != Context && m.Role != Generation {
		return errRole
	}
	ip, notIP := netip.ParseAddr(m.Host)
	isHost := notIP == nil && !ip.IsUnspecified() && !ip.IsMulticast() && ip.Zone() == "" || notIP != nil && hostName.MatchString(m.Host)
	if !isHost || m.Port < 1 || m.Port > 65535 {
		return errAddress
	}
	return nil
}

// metadataRecord is a record of the older metadata server.
type metadataRecord struct {
	Model      string `json:"model"`
	Version    string `json:"version"`
	Timestamp  string `json:"timestamp"`
	ServerRole string `json:"server_role"`
	ServerType string `json:"server_type,omitempty"` // beats ServerRole
	URL        string `json:"url"`
}

// timestampLayout is Python's isoformat of a time with no zone.
const timestampLayout = "2006-01-02T15:04:05.999999"

func parseMetadata(key, value string) (entry, error) {
	var record metadataRecord
	if json.Unmarshal([]byte(value), &record) != nil {
		return entry{}, errNotRecord
	}
	address, err := url.Parse(record.URL)
	if err != nil {
		return entry{}, errAddress
	}
	if record.ServerType != "" {
		record.ServerRole = record.ServerType
	}
	e := entry{Member: Member{
		ID: strings.TrimPrefix(key, metadataPrefix), Host: address.Hostname(),
		Role: Role(slices.Index(roleNames, strings.ToUpper(record.ServerRole))),
	}}
	e.Port, _ = strconv.Atoi(address.Port()) // check refuses 0
	if written, err := time.Parse(timestampLayout, record.Timestamp); err == nil {
		e.writtenMS = written.UnixMilli()
	}
	return e, e.check()
}

// newEntries describes this process in a role, or in both if role is empty.
func newEntries(host string, port int, role string, writtenMS int64) []entry {
	var entries []entry
	for number, name := range roleNames {
		if role == "" || role == name {
			m := Member{Host: host, Port: port, Role: Role(number)}
			m.ID = fmt.Sprintf("%s-%s-%d-%d-%03d", name, m.Address(), writtenMS, os.Getpid(), rand.IntN(1000))
			entries = append(entries, entry{m, writtenMS})
		}
	}
	return entries
}

// A writer is the reverse of a parser.
type writer func(entry) (key string, value any)

func clusterWriter(name string) writer {
	return func(e entry) (string, any) { return clusterPrefix(name) + e.ID, e.Member }
}

func metadataWriter(model, scheme string) writer {
	return func(e entry) (string, any) {
		return metadataPrefix + e.ID, metadataRecord{
			Model: model, Version: version.String(), Timestamp: time.UnixMilli(e.writtenMS).UTC().Format(timestampLayout),
			ServerRole: roleNames[e.Role], URL: scheme + "://" + e.Address(),
		}
	}
}
