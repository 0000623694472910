package config

import (
	"net"
	"reflect"
	"strconv"
	"strings"
)

var sectionNames = []string{"context_servers", "generation_servers"}

// inherit returns the file with every top-level key that is not the router's
// own moved into both sections. As in TensorRT-LLM, values are compared whole,
// and a section may repeat one but not change it.
func (d *decoder) inherit(root *value) *value {
	out := *root
	out.children = nil
	var shared []*value
	for _, child := range root.children {
		switch {
		case knows(disaggType, child.name):
			out.children = append(out.children, child)
		case child.name == "host":
			// As a worker option it would be inherited, and leave the router on localhost.
			d.invalid(child, "the router's address is hostname: rename the key")
		case knows(serversType, child.name) || knows(workerType, child.name):
			shared = append(shared, child)
		default:
			d.unknownKey(child, disaggType, serversType, workerType)
		}
	}
	result := &out
	for _, name := range sectionNames {
		section := value{kind: mapping, source: root.source, path: name}
		if written := root.get(name); written.isSet() {
			section = *written
		}
		if section.kind == mapping {
			section.children = append(d.missingFrom(&section, shared), section.children...)
		}
		result = result.with(name, section)
	}
	return result
}

// missingFrom returns the shared keys that a section does not repeat.
func (d *decoder) missingFrom(section *value, shared []*value) []*value {
	var missing []*value
	for _, top := range shared {
		if own := section.get(top.name); own == nil {
			missing = append(missing, top)
		} else if !top.equal(own) {
			d.invalid(own, "differs from the top-level %s on line %d, which both sections inherit: set it at the top level or in the sections, not both", top.path, top.line)
		}
	}
	return missing
}

// decodeServers splits a section into its own keys and the worker's options.
func (d *decoder) decodeServers(v *value, s *Servers) {
	if !d.isMapping(v) {
		return
	}
	own, options := *v, *v
	own.children, options.children = nil, nil
	for _, child := range v.children {
		switch {
		case knows(serversType, child.name):
			own.children = append(own.children, child)
		case knows(workerType, child.name):
			options.children = append(options.children, child)
		default:
			d.unknownKey(child, serversType, workerType)
		}
	}
	d.decodeStruct(&own, reflect.ValueOf(s).Elem())
	if d.startsWorkers {
		d.decodeWorker(d.withoutPlacement(&options), &s.Worker)
	} else {
		d.decodeUnapplied(&options, &s.Worker)
	}
	s.Router.follow(d, v, s.Worker)
}

// decodeUnapplied reads worker options that the router will not apply. Only
// mistakes count: the workers behind it may have features that Baton's lack.
func (d *decoder) decodeUnapplied(options *value, w *Worker) {
	if len(options.children) == 0 {
		return
	}
	var inner decoder
	inner.decodeWorker(options, w)
	for _, f := range inner.findings {
		if f.Verdict == Invalid {
			d.findings = append(d.findings, f)
		}
	}
	var names []string
	for _, option := range options.children {
		names = append(names, option.name)
	}
	d.report(NoEffect, options, "the router applies no worker options (%s): give them to baton serve, or let baton up -c start the workers", strings.Join(names, ", "))
}

func (s *Servers) check(d *decoder, v *value) {
	count, urls := v.get("num_instances"), v.get("urls")
	if len(s.URLs) == 0 {
		return
	}
	if !count.isSet() {
		s.NumInstances = len(s.URLs)
	} else if _, err := parseInteger(count.text); err == nil && s.NumInstances != len(s.URLs) {
		d.invalid(count, "is %s, but urls lists %d: make them agree", shorten(count.text), len(s.URLs))
	}
	seen := map[string]bool{}
	for i, item := range items(urls) {
		if !isHostPort(s.URLs[i]) {
			d.invalid(item, "%s is not host:port: write it as localhost:8001, with no scheme or path", item)
		} else if seen[s.URLs[i]] {
			d.invalid(item, "%s is listed twice: give each worker its own address", item)
		}
		seen[s.URLs[i]] = true
	}
}

func isHostPort(address string) bool {
	hostname, port, err := net.SplitHostPort(address)
	if err != nil || hostname == "" || strings.ContainsAny(hostname, "/@?# \t\n") {
		return false
	}
	n, err := strconv.ParseUint(port, 10, 16)
	return err == nil && n > 0
}
