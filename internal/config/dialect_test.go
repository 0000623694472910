package config

import "testing"

func TestEachEnginesExampleLoadsWithNothingToSay(t *testing.T) {
	for _, dialect := range []string{DialectTRTLLM, DialectVLLM, DialectSGLang} {
		c, findings := LoadDisagg(readRepoFile(t, "examples/"+dialect+".yaml"))
		if wantFindings(t, findings, Invalid); c.Dialect != dialect {
			t.Errorf("the example for %s has %s", dialect, c.Dialect)
		}
	}
}

func TestAFileWithoutContextServersIsAPool(t *testing.T) {
	c, findings := LoadDisagg(yamlFile("dialect: vllm\nkv_replay_ports: 7\ngeneration_servers: {urls: [a:1, a:2], kv_events_ports: [5, 6]}"))
	wantFindings(t, append(findings, c.MissingAddresses("f.yaml")...), Invalid)
	s := &c.GenerationServers
	if got := [3]int{s.PortOf(s.KVEventsPorts, "a:2"), s.PortOf(s.KVReplayPorts, "a:2"), s.PortOf(s.BootstrapPorts, "a:2")}; got != [3]int{6, 7, 0} {
		t.Errorf("the ports are %v", got)
	}
}

func TestDialectMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"dialect: tgi":          "use trtllm, vllm or sglang",
		"kv_events_ports: 5557": "set dialect",
		"data_parallel_size: 2": "set dialect",
		"dialect: vllm\ncontext_servers: {bootstrap_ports: 8998}":                                               "is for SGLang's workers",
		"dialect: vllm\ncontext_servers: {urls: [a:1], kv_events_ports: [5, 6]}":                                "lists 2 ports, but urls lists 1",
		"dialect: sglang\nrouter: {type: least_work}\nconditional_disagg_config: {max_local_prefill_length: 1}": "which SGLang's refuse to",
	} {
		_, findings := LoadDisagg(yamlFile(text))
		wantFindings(t, only(Invalid, findings), Invalid, want)
	}
	_, findings := LoadDisagg(yamlFile("dialect: vllm\nschedule_style: generation_first"))
	wantFindings(t, findings, NoEffect, "schedule_style: has no effect under dialect vllm")
	_, findings = LoadDeployment(yamlFile("dialect: vllm"))
	wantFindings(t, findings, Invalid, "baton up starts only Baton's workers")
}
