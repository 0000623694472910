package config

import (
	"reflect"
	"slices"
)

// Kind is one of the three kinds of YAML file.
type Kind string

// The kinds, as the names of their schemas spell them.
const (
	WorkerFile   Kind = "worker"
	DisaggFile   Kind = "disagg"
	MetadataFile Kind = "metadata"
)

// Check tells which kind a file is, and returns all that there is to say about
// it, with the worker options of a router's file judged as if they were applied.
func Check(file File) (Kind, Findings) {
	d := decoder{startsWorkers: true, explains: true}
	root := d.parse(file.Name, file.Data)
	kind := kindOf(root)
	switch kind {
	case WorkerFile:
		d.decodeWorker(root, new(DefaultWorker()))
	case DisaggFile:
		d.decodeDisagg(d.inherit(root), nil, DefaultDisagg())
	case MetadataFile:
		d.decodeStruct(root, reflect.ValueOf(new(defaultMetadata())).Elem())
	}
	return kind, d.sorted()
}

// kindOf goes by the keys that only one kind has. A misspelled key counts as
// the key nearest to it, so that a typo is not blamed on the rest of the file.
func kindOf(root *value) Kind {
	all := slices.Concat(keyNames(workerType), keyNames(disaggType), keyNames(serversType), keyNames(metadataType))
	isDisagg, isMetadata := false, false
	for i, child := range root.children {
		name := child.name
		if i < maxSuggestions {
			name, _ = Nearest(name, all)
		}
		switch {
		case slices.Contains(sectionNames, name):
			return DisaggFile
		case knows(workerType, name):
		case knows(disaggType, name) || knows(serversType, name):
			isDisagg = true
		case slices.Contains([]string{"server_type", "health_check_timeout", "refresh_interval"}, name):
			isMetadata = true
		}
	}
	switch {
	case isMetadata:
		return MetadataFile
	case isDisagg:
		return DisaggFile
	}
	return WorkerFile
}
