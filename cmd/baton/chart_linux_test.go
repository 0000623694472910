//go:build integration

package main

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/testcert"
	"baton/internal/testetcd"
	"baton/internal/testmodel"
	"baton/internal/testproc"
)

const (
	chartDir   = deployDir + "helm/baton"
	adminToken = "token-of-the-admin"
	inSpace    = "/namespaces/serving/"
	slicesPath = "/apis/discovery.k8s.io/v1" + inSpace + "endpointslices"
)

// kubernetes is a real API server. It has no controllers and no nodes, so no pod runs.
type kubernetes struct {
	t       *testing.T
	files   testcert.Files
	args    []string
	process *testproc.Process
	config  string
}

func startKubernetes(t *testing.T) *kubernetes {
	t.Helper()
	k := &kubernetes{t: t, files: testcert.New(t)}
	k.args = []string{
		"--etcd-servers", "http://" + testetcd.Start(t).Address(), "--bind-address", "127.0.0.1", "--advertise-address", podAddresses[0],
		"--tls-cert-file", k.files.Cert, "--tls-private-key-file", k.files.Key, "--authorization-mode", "RBAC",
		"--token-auth-file", testproc.WriteFile(t, "tokens.csv", adminToken+",admin,1,system:masters\n"),
		"--service-account-issuer", "https://localhost", "--service-account-key-file", k.files.Key, "--service-account-signing-key-file", k.files.Key,
		"--service-cluster-ip-range", "198.51.100.0/24",
	}
	k.config = testproc.WriteFile(t, "kubeconfig", fmt.Sprintf(`current-context: test
contexts: [{name: test, context: {cluster: test, user: test, namespace: serving}}]
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: %q}}]
users: [{name: test, user: {token: %s}}]
`, k.files.CA, adminToken))
	k.start()
	k.must(http.MethodPost, "/api/v1/namespaces", `{"metadata": {"name": "serving", "labels": {"pod-security.kubernetes.io/warn": "restricted"}}}`)
	return k
}

func (k *kubernetes) start() {
	k.process = testproc.StartCommand(k.t, testproc.ClusterTool(k.t, "kube-apiserver", k.args...))
	testproc.Until(k.t, "the API server is ready", func() bool {
		status, _ := k.call(adminToken, http.MethodGet, "/readyz", "")
		return status == http.StatusOK
	})
}

func (k *kubernetes) call(token, method, path, body string) (int, gjson.Result) {
	return callWith(k.t, k.files.Client(k.t), token, method, "https://127.0.0.1:6443"+path, body)
}

// callWith returns status 0 if nothing answers.
func callWith(t *testing.T, client *http.Client, token, method, url, body string) (int, gjson.Result) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	response, err := client.Do(request)
	if err != nil {
		return 0, gjson.Result{}
	}
	defer func() { _ = response.Body.Close() }()
	answer, _ := io.ReadAll(response.Body)
	return response.StatusCode, gjson.ParseBytes(answer)
}

func (k *kubernetes) must(method, path, body string) gjson.Result {
	k.t.Helper()
	status, answer := k.call(adminToken, method, path, body)
	if status/100 != 2 {
		k.t.Fatalf("%s %s: %d %s", method, path, status, answer)
	}
	return answer
}

func (k *kubernetes) helm(args ...string) {
	k.t.Helper()
	cmd := testproc.ClusterTool(k.t, "helm", append(args, "--kubeconfig", k.config)...)
	cmd.Env = append(os.Environ(), "HOME="+k.t.TempDir())
	if out := outputOf(k.t, cmd); strings.Contains(strings.ToLower(out), "warn") {
		k.t.Errorf("helm %s:\n%s", args, out) // such as an unknown field, or a pod that is not restricted
	}
}

// addServiceMonitors stands in for the Prometheus Operator's definition, and checks no field.
func (k *kubernetes) addServiceMonitors() {
	k.must(http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `{"metadata": {"name": "servicemonitors.monitoring.coreos.com"},
		"spec": {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"plural": "servicemonitors", "kind": "ServiceMonitor"},
		"versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`)
	testproc.Until(k.t, "ServiceMonitors are served", func() bool {
		status, _ := k.call(adminToken, http.MethodGet, "/apis/monitoring.coreos.com/v1/servicemonitors", "")
		return status == http.StatusOK
	})
}

// setEndpoints does the work of the EndpointSlice controller. conditions are by address.
func (k *kubernetes) setEndpoints(component string, conditions map[string]string) {
	var endpoints []string
	for address, condition := range conditions {
		endpoints = append(endpoints, fmt.Sprintf(`{"addresses": [%q], "conditions": {%s}}`, address, condition))
	}
	slice := fmt.Sprintf(`{"metadata": {"name": %[1]q, "labels": {"kubernetes.io/service-name": "llm-%[1]s"}}, "addressType": "IPv4",
		"ports": [{"name": "http", "port": 8000}], "endpoints": [%s]}`, component, strings.Join(endpoints, ","))
	if status, _ := k.call(adminToken, http.MethodPost, slicesPath, slice); status != http.StatusCreated {
		k.must(http.MethodPut, slicesPath+"/"+component, slice)
	}
}

// mountToken writes a new token of the router's service account, as the kubelet does.
func (k *kubernetes) mountToken(dir string) string {
	token := k.must(http.MethodPost, "/api/v1"+inSpace+"serviceaccounts/llm-router/token", `{"spec": {}}`).Get("status.token").Str
	for name, text := range map[string]string{"token": token, "namespace": "serving"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			k.t.Fatal(err)
		}
	}
	return token
}

func (k *kubernetes) configOf(component string) string {
	yaml := k.must(http.MethodGet, "/api/v1"+inSpace+"configmaps/llm-"+component, "").Get(`data.baton\.yaml`).Str
	return testproc.WriteFile(k.t, component+".yaml", strings.ReplaceAll(yaml, "/tls/", filepath.Dir(k.files.CA)+"/"))
}

// startPod runs a Deployment's container as a process, with its arguments, config and variables.
func (k *kubernetes) startPod(component, address string, more ...string) *testproc.Process {
	container := k.must(http.MethodGet, "/apis/apps/v1"+inSpace+"deployments/llm-"+component, "").Get("spec.template.spec.containers.0")
	var args []string
	for _, arg := range container.Get("args").Array() {
		args = append(args, strings.Replace(arg.Str, "/config/baton.yaml", k.configOf(component), 1))
	}
	cmd := testproc.Command(slices.Concat(args, []string{"--host", address, "--log_format", "text"}, more)...)
	cmd.Env = append(cmd.Env, "KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=6443")
	var earlier []string
	for _, variable := range container.Get("env").Array() {
		name, value := variable.Get("name").Str, strings.NewReplacer(earlier...).Replace(variable.Get("value").Str)
		if key := variable.Get("valueFrom.secretKeyRef.key"); key.Exists() {
			value = k.secret(key.Str)
		}
		earlier, cmd.Env = append(earlier, "$("+name+")", value), append(cmd.Env, name+"="+value)
	}
	return testproc.StartCommand(k.t, cmd)
}

func (k *kubernetes) secret(name string) string {
	var data map[string][]byte
	if err := json.Unmarshal([]byte(k.must(http.MethodGet, "/api/v1"+inSpace+"secrets/llm-keys", "").Get("data").Raw), &data); err != nil {
		k.t.Fatal(err)
	}
	return string(data[name])
}

func TestChartIsAcceptedAndItsRouterFollowsEndpoints(t *testing.T) {
	if !inOwnNamespaces(t) {
		return
	}
	k := startKubernetes(t)
	k.addServiceMonitors()
	wantConfigsPass := func() {
		for _, component := range []string{"router", "context", "generation"} {
			outputOf(t, testproc.Command("check", k.configOf(component)))
		}
	}
	k.helm("lint", "--strict", chartDir)
	k.helm("install", "llm", chartDir)
	wantConfigsPass()
	key := k.secret("api-keys")
	k.helm("upgrade", "llm", chartDir, "--values", deployDir+"helm/example-values.yaml", "--set", "model="+testmodel.Dir(t, "llama")+
		",tls.serverName="+testcert.Name+",context.config.threads=1,generation.config.threads=1,router.autoscaling.enabled=true")
	wantConfigsPass()
	if len(key) < 32 || k.secret("api-keys") != key {
		t.Error("the upgrade did not keep the API key")
	}
	for path, want := range map[string]int{
		"autoscaling/v2" + inSpace + "horizontalpodautoscalers": 3, "monitoring.coreos.com/v1" + inSpace + "servicemonitors": 3,
		"policy/v1" + inSpace + "poddisruptionbudgets": 3, "networking.k8s.io/v1" + inSpace + "networkpolicies": 3,
	} {
		if got := len(k.must(http.MethodGet, "/apis/"+path, "").Get("items").Array()); got != want {
			t.Errorf("%s: %d objects, want %d", path, got, want)
		}
	}
	followEndpoints(t, k, key)
}

func followEndpoints(t *testing.T, k *kubernetes, key string) {
	credentials := filepath.Dir(k.files.CA)
	token := k.mountToken(credentials)
	for _, path := range []string{"/api/v1" + inSpace + "secrets", "/api/v1" + inSpace + "pods", "/apis/discovery.k8s.io/v1/endpointslices"} {
		if status, _ := k.call(token, http.MethodGet, path, ""); status != http.StatusForbidden {
			t.Errorf("the router's account gets %d for %s", status, path)
		}
	}
	context, first, second := podAddresses[0], podAddresses[1], podAddresses[2]
	pods := []*testproc.Process{k.startPod("context", context), k.startPod("generation", first), k.startPod("generation", second)}
	router := k.startPod("router", "127.0.0.1",
		"--set", "context_servers.kubernetes.credentials_dir="+credentials, "--set", "generation_servers.kubernetes.credentials_dir="+credentials)
	for _, pod := range pods {
		pod.URL()
	}
	ask := func(method, path, body string) (int, gjson.Result) {
		return callWith(t, k.files.Client(t), key, method, "https://127.0.0.1:8000"+path, body)
	}
	wantServedBy := func(address string) {
		t.Helper()
		testproc.Until(t, address+" is the one generation worker", func() bool {
			_, info := ask(http.MethodGet, "/cluster_info", "")
			return info.Get("is_ready").Bool() && info.Get("server_lists.generation").Raw == `["`+address+`:8000"]`
		})
		if status, answer := ask(http.MethodPost, "/v1/completions", `{"model": "m", "prompt": "Hello there", "max_tokens": 4}`); status != http.StatusOK {
			t.Fatalf("%d %s", status, answer)
		}
	}
	const ready, loading, terminating = `"ready": true`, `"ready": false`, `"ready": false, "serving": true, "terminating": true`
	k.setEndpoints("context", map[string]string{context: ready})
	k.setEndpoints("generation", map[string]string{first: ready, second: loading})
	wantServedBy(first)
	k.setEndpoints("generation", map[string]string{first: terminating, second: ready})
	wantServedBy(second)

	// The account is made anew, so that only a router that reads its token again can go on.
	k.must(http.MethodDelete, "/api/v1"+inSpace+"serviceaccounts/llm-router", "")
	k.must(http.MethodPost, "/api/v1"+inSpace+"serviceaccounts", `{"metadata": {"name": "llm-router"}}`)
	k.mountToken(credentials)
	k.process.Kill()
	router.WaitLog("the discovery store cannot be used")
	wantServedBy(second)
	k.start()
	k.setEndpoints("generation", map[string]string{first: ready})
	wantServedBy(first)
}
