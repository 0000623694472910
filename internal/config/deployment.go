package config

import (
	"cmp"
	"reflect"
	"slices"
)

// maxWorkers, for each role, keeps a slip of the finger from exhausting the machine.
const maxWorkers = 256

// inBothSections returns a router's file in which every worker has these options.
func inBothSections(options *value) *value {
	root := &value{kind: mapping, source: options.source}
	for _, name := range sectionNames {
		root = root.with(name, *options)
	}
	return root
}

// withoutPlacement drops the options that follow from a worker's section and address.
func (d *decoder) withoutPlacement(options *value) *value {
	for _, name := range []string{"host", "port", "server_role"} {
		if written := options.get(name); written.isSet() {
			d.report(NoEffect, written, "has no effect: baton up gives each worker its address and role; its --host and --port are the router's")
		}
		options = options.without(name)
	}
	return options
}

// checkDeployment has the rules for workers that are started from the file.
func (c *Disagg) checkDeployment(d *decoder, v *value) {
	context, generation := &c.ContextServers, &c.GenerationServers
	// A template has to pass the router and the worker that renders it.
	c.AllowRequestChatTemplate = c.AllowRequestChatTemplate || context.Worker.AllowRequestChatTemplate || generation.Worker.AllowRequestChatTemplate
	c.followWorkersTelemetry(v)
	c.shareFleet(v)
	for i, s := range c.Sections() {
		section := v.get(sectionNames[i])
		if !section.get("allow_request_chat_template").isSet() {
			s.Worker.AllowRequestChatTemplate = c.AllowRequestChatTemplate
		}
		c.shareTelemetry(section, &s.Worker)
		if s.NumInstances > maxWorkers && !d.explains {
			count := section.get("num_instances")
			if !count.isSet() {
				count = section.get("urls")
			}
			d.invalid(count, "%d workers are too many for one machine: baton up starts at most %d of each role", s.NumInstances, maxWorkers)
		}
	}
	sorted := slices.Sorted(slices.Values(context.URLs))
	mixed := slices.IndexFunc(generation.URLs, func(url string) bool {
		_, found := slices.BinarySearch(sorted, url)
		return found
	})
	if name := firstDifference(context.Worker, generation.Worker); mixed >= 0 && name != "" {
		address := items(v.at("generation_servers.urls"))[mixed]
		d.invalid(address, "%s is one worker in both sections, but their %s differs: make it equal, or use two addresses", address, name)
	}
}

// shareFleet gives the router and each section the keys of Access and Fleet that they
// lack and another has, so that one line sets them for the whole deployment.
func (c *Disagg) shareFleet(v *value) {
	options := []any{c, &c.ContextServers.Worker, &c.GenerationServers.Worker}
	written := []*value{v, v.get(sectionNames[0]), v.get(sectionNames[1])}
	for _, key := range slices.Concat(fieldsOf(reflect.TypeFor[Access]()), fieldsOf(reflect.TypeFor[Fleet]())) {
		fieldOf := func(i int) reflect.Value {
			all := reflect.ValueOf(options[i]).Elem()
			f, _ := findField(all.Type(), key.name)
			return all.FieldByIndex(f.index)
		}
		from := slices.IndexFunc(written, func(w *value) bool { return w.get(key.name).isSet() })
		for i := range options {
			if from >= 0 && !written[i].get(key.name).isSet() {
				fieldOf(i).Set(fieldOf(from))
			}
		}
	}
}

// followWorkersTelemetry lets a file of worker options turn on the router's side too, which is all that clients see.
func (c *Disagg) followWorkersTelemetry(v *value) {
	context, generation := &c.ContextServers, &c.GenerationServers
	c.OTLP.TracesEndpoint = cmp.Or(c.OTLP.TracesEndpoint, context.Worker.OTLPTracesEndpoint, generation.Worker.OTLPTracesEndpoint)
	if !v.get("perf_metrics_max_requests").isSet() {
		c.PerfMetricsMaxRequests = max(context.Worker.PerfMetricsMaxRequests, generation.Worker.PerfMetricsMaxRequests)
	}
	if !v.get("return_perf_metrics").isSet() {
		c.ReturnPerfMetrics = context.Worker.ReturnPerfMetrics && generation.Worker.ReturnPerfMetrics
	}
}

// PerfMetricsBacklog is how many requests may wait to be read or, with an output folder, written.
func (c *Disagg) PerfMetricsBacklog() int {
	const fileBacklog = 1 << 14
	if c.PerfMetricsOutputDir != "" {
		return max(c.PerfMetricsMaxRequests, fileBacklog)
	}
	return c.PerfMetricsMaxRequests
}

// shareTelemetry gives a worker what the router's telemetry needs of it, where its section is silent.
func (c *Disagg) shareTelemetry(section *value, w *Worker) {
	if !section.get("return_perf_metrics").isSet() {
		w.ReturnPerfMetrics = c.ReturnsPerfMetrics() || c.PerfMetricsMaxRequests > 0
	}
	if !section.get("perf_metrics_max_requests").isSet() {
		w.PerfMetricsMaxRequests = c.PerfMetricsBacklog()
	}
	if !section.get("otlp_traces_endpoint").isSet() {
		w.OTLPTracesEndpoint = c.OTLP.TracesEndpoint
	}
}

// firstDifference names an option on which two workers disagree, or returns "".
func firstDifference(a, b Worker) string {
	for _, f := range fieldsOf(workerType) {
		if !reflect.DeepEqual(reflect.ValueOf(a).FieldByIndex(f.index).Interface(), reflect.ValueOf(b).FieldByIndex(f.index).Interface()) {
			return f.name
		}
	}
	return ""
}
