package main

import (
	"strings"
	"testing"

	"baton/internal/testcert"
	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func TestDoctorExaminesUpThroughTLSAndAKey(t *testing.T) {
	t.Parallel()
	file := testproc.WriteFile(t, "disagg.yaml", testcert.New(t).YAML()+"\nhostname: localhost\ninternal_request_auth_key: secret\ngeneration_servers: {num_instances: 2}")
	url := start(t, "up", testmodel.Dir(t, "llama"), "-c", file, "--port", "0").URL()
	doctor := start(t, "doctor", "-c", file, "--port", url[strings.LastIndex(url, ":")+1:])
	if doctor.Wait() != 0 || strings.Count(doctor.Stdout(), "ok ") != 2 {
		t.Errorf("doctor says:\n%s", doctor.Stdout())
	}
}

func TestDoctorAndMPIWorkersSayWhatTheyLack(t *testing.T) {
	t.Parallel()
	model, closed := testmodel.Dir(t, "llama"), freeAddresses(t, 1)[0]
	file := testproc.WriteFile(t, "disagg.yaml", "hostname: localhost\ncache_transceiver_config: {backend: MPI}")
	wantOneMessage(t, start(t, "doctor"), "-c FILE")
	wantOneMessage(t, start(t, "doctor", "-c", file, "--prompt_tokens", "0"), "--prompt_tokens is 0")
	wantOneMessage(t, start(t, "doctor", "-c", file, "--port", closed[strings.LastIndex(closed, ":")+1:]), "the router did not either: cannot reach it")
	wantOneMessage(t, start(t, "doctor", "-c", "../../examples/vllm.yaml"), "only under dialect trtllm")
	wantOneMessage(t, start(t, "disaggregated_mpi_worker", model), "-c FILE")
	wantOneMessage(t, start(t, "disaggregated_mpi_worker", model, "-c", file), "no launcher started this process: use mpirun -n 2")

	up := isolated(t.TempDir(), "", "up", model, "-c", file, "--port", "0")
	up.Env = append(up.Env, "PATH=")
	wantOneMessage(t, testproc.StartCommand(t, up), "needs mpirun on PATH: install MPICH")
}
