package config

import (
	"cmp"
	"os"
	"reflect"
	"time"
)

// Fleet says how routers and workers find each other, and how they leave.
type Fleet struct {
	// Cluster, if set, is the store in which workers register themselves.
	Cluster *Cluster `yaml:"disagg_cluster"`
	// MetadataFile is the YAML file of an etcd metadata server, the older way to do so.
	MetadataFile string `yaml:"metadata_server_config_file"`
	// Metadata is that file's content, after [Fleet.ReadMetadata].
	Metadata *Metadata `yaml:"-"`
	// DrainTimeoutSec bounds how long a server goes on after SIGTERM, to finish its requests.
	DrainTimeoutSec float64 `yaml:"drain_timeout_sec" range:"0,86400"`
	// StallTimeoutSec is how long a worker that has work may make no progress before it counts as frozen.
	StallTimeoutSec float64 `yaml:"stall_timeout_sec" range:"0.1,86400"`
}

// The drain ends within the 30 s that Kubernetes allows by default.
func defaultFleet() Fleet { return Fleet{DrainTimeoutSec: 25, StallTimeoutSec: 10} }

// DrainTimeout returns drain_timeout_sec as a duration.
func (f Fleet) DrainTimeout() time.Duration { return seconds(f.DrainTimeoutSec) }

// StallTimeout returns stall_timeout_sec as a duration.
func (f Fleet) StallTimeout() time.Duration { return seconds(f.StallTimeoutSec) }

func seconds(count float64) time.Duration { return time.Duration(count * float64(time.Second)) }

// ReadMetadata loads MetadataFile, if there is one.
func (f *Fleet) ReadMetadata() Findings {
	if f.MetadataFile == "" {
		return nil
	}
	file, err := ReadFile(f.MetadataFile)
	if err != nil {
		return Findings{{Verdict: Invalid, Source: "metadata_server_config_file", Text: err.Error()}}
	}
	var d decoder
	f.Metadata = new(defaultMetadata())
	d.decodeStruct(d.parse(file.Name, file.Data), reflect.ValueOf(f.Metadata).Elem())
	f.readPassword(os.Getenv(passwordVariable))
	return d.sorted()
}

// readPassword replaces the password of a store that has a user.
func (f *Fleet) readPassword(password string) {
	if f.Cluster != nil && f.Cluster.User != "" {
		f.Cluster.Password = cmp.Or(Secret(password), f.Cluster.Password)
	}
	if f.Metadata != nil && f.Metadata.User != "" {
		f.Metadata.Password = cmp.Or(Secret(password), f.Metadata.Password)
	}
}

func (f *Fleet) checkFleet(d *decoder, v *value) {
	if f.Cluster != nil && f.MetadataFile != "" {
		d.invalid(v.get("metadata_server_config_file"), "names a second store beside disagg_cluster: keep one of the two")
	}
}
