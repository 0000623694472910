package config

import (
	"bytes"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"testing"
)

func mustLoad[T Worker | Disagg](t *testing.T, load func(File, ...Override) (T, Findings), text string, overrides ...Override) T {
	t.Helper()
	options, findings := load(yamlFile(text), overrides...)
	if err := findings.Err(); err != nil {
		t.Fatal(err)
	}
	return options
}

func set(t *testing.T, argument string) Override {
	t.Helper()
	override, err := ParseSet(argument)
	if err != nil {
		t.Fatal(err)
	}
	return override
}

func TestDeploymentFromAWorkerFile(t *testing.T) {
	c, findings := LoadDeployment(yamlFile("max_batch_size: 3\nport: 1\nallow_request_chat_template: true"), flagValue("context_servers.num_instances", "2"))
	wantFindings(t, findings, NoEffect, "f.yaml:2: port: has no effect: baton up gives each worker its address")
	context, generation := c.ContextServers, c.GenerationServers
	if c.Port != 8000 || !c.AllowRequestChatTemplate || context.NumInstances != 2 || generation.NumInstances != 1 ||
		context.Router.Type != RouterLeastWork || context.Worker.MaxBatchSize != 3 || !reflect.DeepEqual(context.Worker, generation.Worker) {
		t.Errorf("got %+v", c)
	}
}

func TestFlagsBeatBothSectionsAndSetReachesOne(t *testing.T) {
	c := mustLoad(t, LoadDeployment, `model: a
allow_request_chat_template: true
context_servers: {max_batch_size: 1, router: {type: round_robin}}
generation_servers: {max_batch_size: 2}`,
		flagValue("model", "b"), flagValue("max_batch_size", "3"), flagValue("port", "9"),
		set(t, "generation_servers.max_batch_size=4"), set(t, "max_retries=0"))
	context, generation := c.ContextServers, c.GenerationServers
	if c.Port != 9 || c.MaxRetries != 0 || context.Worker.Model != "b" || generation.Worker.Model != "b" ||
		context.Worker.MaxBatchSize != 3 || generation.Worker.MaxBatchSize != 4 || !generation.Worker.AllowRequestChatTemplate ||
		context.Router.Type != RouterRoundRobin || generation.Router.Type != RouterLeastWork {
		t.Errorf("got %+v", c)
	}
}

func TestDeploymentMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"context_servers: {num_instances: 257}":                                                    "at most 256",
		"context_servers: {urls: [a:1], max_seq_len: 9}\ngeneration_servers: {urls: [a:2, 'a:1']}": `f.yaml:2: generation_servers.urls: "a:1" is one worker in both sections, but their max_seq_len differs`,
		"generation_servers: {urls: {a: 1}}":                                                       "want a list",
	} {
		_, findings := LoadDeployment(yamlFile(text))
		wantFindings(t, findings, Invalid, want)
	}
}

func TestSet(t *testing.T) {
	w := mustLoadWorker(t, "max_seq_len: 9\nkv_cache_config: {max_tokens: 64, free_gpu_memory_fraction: 0.9}",
		set(t, "max_seq_len=null"), set(t, "cores=[1, 3]"), set(t, "free_gpu_memory_fraction=.5"), set(t, "served_model_name=a=b"),
		set(t, "scheduler_config={waiting_queue_policy: priority}"))
	want := DefaultWorker()
	want.Cores, want.ServedModelName, want.Scheduler.WaitingQueuePolicy = CoreList{1, 3}, "a=b", QueuePriority
	want.KVCache.MaxTokens, want.KVCache.FreeGPUMemoryFraction = 64, new(0.5)
	if !reflect.DeepEqual(w, want) {
		t.Errorf("got  %+v\nwant %+v", w, want)
	}
	for argument, want := range map[string]string{
		"kv_cache_config.max_token=1":    "--set kv_cache_config.max_token: unknown key: did you mean max_tokens?",
		"kv_cache_config={max_token: 1}": "--set kv_cache_config: max_token: unknown key",
		"port.number=1":                  "--set port.number: a key on the way to it is set, and not to a mapping",
		"cores=[1":                       "bad YAML",
	} {
		_, findings := LoadWorker(yamlFile("port: 1"), set(t, argument))
		wantFindings(t, findings, Invalid, want)
	}
	for _, argument := range []string{"port", "=1", "a..b=1"} {
		if _, err := ParseSet(argument); err == nil {
			t.Errorf("--set %s is accepted", argument)
		}
	}
}

func TestTheAuthKeyIsSharedAndNeverShown(t *testing.T) {
	const key = "hunter2"
	for _, text := range []string{"hostname: a\ninternal_request_auth_key: " + key, "generation_servers: {internal_request_auth_key: " + key + "}"} {
		c := mustLoad(t, LoadDeployment, text)
		if c.InternalRequestAuthKey != key || c.ContextServers.Worker.InternalRequestAuthKey != key || c.GenerationServers.Worker.InternalRequestAuthKey != key {
			t.Errorf("%q does not give all three the key", text)
		}
		var shown bytes.Buffer
		slog.New(slog.NewJSONHandler(&shown, nil)).Info("", "key", c.InternalRequestAuthKey, "worker", c.ContextServers.Worker)
		fmt.Fprintf(&shown, "%v %+v %#v", c, c, c)
		if strings.Contains(shown.String(), key) {
			t.Errorf("the key shows in %s", &shown)
		}
	}
	_, findings := LoadDeployment(yamlFile("internal_request_auth_key: " + key + "\ncontext_servers: {internal_request_auth_key: " + key + "2}"))
	if wantFindings(t, findings, Invalid, "differs from the file's other key"); strings.Contains(fmt.Sprint(findings), key) {
		t.Errorf("the key shows in %v", findings)
	}
}
