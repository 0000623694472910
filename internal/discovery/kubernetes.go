package discovery

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/idle"
)

const (
	mountedCredentials = "/var/run/secrets/kubernetes.io/serviceaccount"

	// watchTime bounds how long a connection that died in silence can go unnoticed.
	watchTime    = time.Minute
	listTimeout  = 10 * time.Second
	maxListBytes = 64 << 20
)

// service follows the EndpointSlices of one Service.
type service struct {
	config.Kubernetes
	role        Role
	server      string // host:port
	credentials string
	transport   http.RoundTripper
	monitor     *monitor

	slices map[string]endpointSlice // by name
}

func newService(cfg config.Kubernetes, role Role, m *monitor) (*service, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, errors.New("kubernetes: KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set: run the router in a pod, or list the workers under urls")
	}
	s := &service{
		Kubernetes: cfg, role: role, monitor: m, server: net.JoinHostPort(host, port),
		credentials: cmp.Or(cfg.CredentialsDir, mountedCredentials),
	}
	trust, err := access.New(config.Access{TLS: config.TLS{CAFile: filepath.Join(s.credentials, "ca.crt")}}, m.log)
	if err == nil && s.Namespace == "" {
		s.Namespace, err = s.credential("namespace")
	}
	if err != nil {
		return nil, fmt.Errorf("kubernetes: %w: mount the router's service account token", err)
	}
	s.transport = trust.Peers(&http.Transport{DisableKeepAlives: true})
	return s, nil
}

func (s *service) credential(name string) (string, error) {
	text, err := os.ReadFile(filepath.Join(s.credentials, name))
	return strings.TrimSpace(string(text)), err
}

// follow lists again after each watch, which also mends one that fell too far behind.
func (s *service) follow(ctx context.Context, report func([]Member)) {
	changed := func() { report(s.members()) }
	for {
		version, err := s.list(ctx)
		if err == nil {
			changed()
			err = s.watch(ctx, version, changed)
		}
		if err != nil {
			s.monitor.note(ctx, s.server, err)
		}
		if !idle.For(ctx, retryInterval) {
			return
		}
	}
}

func (s *service) list(ctx context.Context) (version string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	body, err := s.get(ctx, url.Values{})
	if err != nil {
		return "", err
	}
	defer func() { _ = body.Close() }() // it was only read
	var list struct {
		Metadata metadata        `json:"metadata"`
		Items    []endpointSlice `json:"items"`
	}
	if err := json.UnmarshalRead(io.LimitReader(body, maxListBytes), &list); err != nil {
		return "", fmt.Errorf("read the EndpointSlices of %s: %w", s.Service, err)
	}
	s.slices = map[string]endpointSlice{}
	for _, slice := range list.Items {
		s.slices[slice.Metadata.Name] = slice
	}
	return list.Metadata.ResourceVersion, nil
}

// watch returns nil when the server ends the watch, or wants a new list.
func (s *service) watch(parent context.Context, version string, changed func()) error {
	ctx, cancel := context.WithTimeout(parent, watchTime+listTimeout)
	defer cancel()
	body, err := s.get(ctx, url.Values{"watch": {"true"}, "resourceVersion": {version}, "timeoutSeconds": {fmt.Sprint(watchTime.Seconds())}})
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }() // it was only read
	s.monitor.note(parent, s.server, nil)
	for events := jsontext.NewDecoder(body); ; changed() {
		var event struct {
			Type   string        `json:"type"`
			Object endpointSlice `json:"object"`
		}
		switch err := json.UnmarshalDecode(events, &event); {
		case errors.Is(err, io.EOF) || event.Type == "ERROR":
			return nil
		case err != nil:
			return fmt.Errorf("watch the EndpointSlices of %s: %w", s.Service, err)
		case event.Type == "DELETED":
			delete(s.slices, event.Object.Metadata.Name)
		default:
			s.slices[event.Object.Metadata.Name] = event.Object
		}
	}
}

// get reads the token anew each time, since Kubernetes rotates it.
func (s *service) get(ctx context.Context, query url.Values) (io.ReadCloser, error) {
	token, err := s.credential("token")
	if err != nil {
		return nil, err
	}
	query.Set("labelSelector", "kubernetes.io/service-name="+s.Service)
	target := url.URL{Scheme: "https", Host: s.server, Path: "/apis/discovery.k8s.io/v1/namespaces/" + s.Namespace + "/endpointslices", RawQuery: query.Encode()}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := s.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer func() { _ = response.Body.Close() }()                         // it was only read
		status, _ := io.ReadAll(io.LimitReader(response.Body, maxItemBytes)) // even without it, the code says enough
		return nil, fmt.Errorf("status %d: %s: the router's service account must be able to list and watch endpointslices in %s",
			response.StatusCode, api.Excerpt(gjson.GetBytes(status, "message").Str, 512), s.Namespace)
	}
	return response.Body, nil
}
