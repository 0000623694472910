package e2e

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/testcert"
	"baton/internal/testmodel"
	"baton/internal/testproc"
)

const (
	clientKey   = "s3cret-of-a-client"
	internalKey = "s3cret-of-the-cluster"
	mistakenKey = "s3cret-that-is-wrong"
)

// guardedCluster has keys and TLS, listens on IPv6, and finds its workers through the router's store.
type guardedCluster struct {
	t                           *testing.T
	client                      *http.Client
	router, context, generation string
	processes                   []*testproc.Process
	shown                       strings.Builder // every answer
}

func startGuardedCluster(t *testing.T) *guardedCluster {
	files := testcert.New(t)
	c := &guardedCluster{t: t, client: files.Client(t)}
	config := testproc.WriteFile(t, "all.yaml", files.YAML()+"api_keys: [another, "+clientKey+"]\ndisagg_cluster: {cluster_name: guarded}\n")
	start := func(args ...string) *testproc.Process {
		cmd := testproc.Command(append(args, "--config", config, "--host", "::1", "--port", "0", "--log_level", "debug")...)
		cmd.Env = append(cmd.Env, "BATON_INTERNAL_REQUEST_AUTH_KEY="+internalKey)
		c.processes = append(c.processes, testproc.StartCommand(t, cmd))
		return c.processes[len(c.processes)-1]
	}
	router := start("disaggregated")
	store := router.WaitLog(`listening=(\S+)`)[1]
	context := start("serve", testmodel.Dir(t, "llama"), "--server_role", "context", "--disagg_cluster_uri", store)
	generation := start("serve", testmodel.Dir(t, "llama"), "--server_role", "generation", "--disagg_cluster_uri", store)
	c.router, c.context, c.generation = router.URL(), context.URL(), generation.URL()
	return c
}

func (c *guardedCluster) call(key, method, url, body string) (int, string) {
	c.t.Helper()
	call, err := http.NewRequestWithContext(c.t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		c.t.Fatal(err)
	}
	if key != "" {
		call.Header.Set("Authorization", "Bearer "+key)
	}
	response, err := c.client.Do(call)
	if err != nil {
		c.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		c.t.Fatal(err)
	}
	fmt.Fprintln(&c.shown, url, response.Header, string(text))
	return response.StatusCode, string(text)
}

// I3: router, workers, discovery and transfer all run on [::1].
func TestI3_AClusterWithKeysAndTLS(t *testing.T) {
	t.Parallel()
	c := startGuardedCluster(t)
	c.wantAHandOver()
	for _, url := range []string{c.router, c.context, c.generation} {
		c.wantEveryRouteGuarded(url)
	}
	c.wantNoKeyShown()
}

func (c *guardedCluster) wantAHandOver() {
	body := string(mustMarshal(randomPrompt(1, 100).with(request{"model": "m", "max_tokens": 8})))
	status, routed := c.call(clientKey, http.MethodPost, c.router+string(api.Completions), body)
	_, alone := c.call(internalKey, http.MethodPost, c.context+string(api.Completions), body)
	if text := gjson.Get(routed, "choices.0.text").Str; status != http.StatusOK || text == "" || text != gjson.Get(alone, "choices.0.text").Str {
		c.t.Errorf("through the router %d %s, and from one worker %s", status, routed, alone)
	}
	_, metrics := c.call(clientKey, http.MethodGet, c.generation+api.MetricsPath, "")
	if !regexp.MustCompile(`(?m)^baton_kv_received_bytes_total\S* [1-9]`).MatchString(metrics) || !strings.Contains(metrics, "\n"+recomputed+" 0\n") {
		c.t.Errorf("no KV arrived, or some was recomputed:\n%s", metrics)
	}
	if _, info := c.call(clientKey, http.MethodGet, c.router+"/cluster_info", ""); gjson.Get(info, "current_workers.context_servers.0.host").Str != "::1" {
		c.t.Errorf("the cluster is %s", info)
	}
}

func (c *guardedCluster) wantEveryRouteGuarded(url string) {
	var routes []api.Route
	_, table := c.call(clientKey, http.MethodGet, url+api.RoutesPath, "")
	if err := json.Unmarshal([]byte(table), &routes); err != nil || len(routes) < 15 {
		c.t.Fatalf("the route table is %s: %v", table, err)
	}
	for _, route := range routes {
		isProbe := route.Path == api.VersionPath || route.Path == api.HealthPath || strings.HasPrefix(route.Path, api.HealthPath+"/")
		if isProbe != (route.Class == access.Open) {
			c.t.Errorf("%s of %s is %s", route.Path, url, route.Class)
		}
		for key, opens := range map[string]bool{"": isProbe, mistakenKey: isProbe, clientKey: isProbe || route.Class == access.Client, internalKey: true} {
			status, answer := c.call(key, route.Method, url+route.Path, "")
			if (status != http.StatusUnauthorized) != opens {
				c.t.Errorf("%s %s%s with the key %q: %d %s", route.Method, url, route.Path, key, status, answer)
			}
		}
	}
}

func (c *guardedCluster) wantNoKeyShown() {
	for _, process := range c.processes {
		process.Stop()
		c.shown.WriteString(process.Log() + process.Stdout())
	}
	if leak := regexp.MustCompile(`.*(s3cret|Bearer [0-9a-f]{64}|PRIVATE KEY).*`).FindString(c.shown.String()); leak != "" {
		c.t.Errorf("a key is shown: %s", leak)
	}
}

func TestAMistakeAroundAKeyDoesNotShowIt(t *testing.T) {
	t.Parallel()
	for _, yaml := range []string{
		"api_keys: [s3cret with spaces]", "api_keys: {s3cret: 1}", "api_keys: [[s3cret]]", "internal_request_auth_key: [s3cret]",
		"internal_request_auth_key: \"s3cret", "internal_request_auth_key: *s3cret", "api_key: s3cret",
		"disagg_cluster: {cluster_uri: 'http://user:s3cret@localhost:1'}", "disagg_cluster: {password: s3cret}",
	} {
		check := testproc.Start(t, "check", testproc.WriteFile(t, "disagg.yaml", "hostname: localhost\n"+yaml+"\n"))
		if code, shown := check.Wait(), check.Log()+check.Stdout(); code == 0 || strings.Contains(shown, "s3cret") {
			t.Errorf("%s: exit code %d, and %s", yaml, code, shown)
		}
	}
}
