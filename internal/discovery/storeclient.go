package discovery

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/config"
)

// storesOf takes a cluster that package config has checked.
func storesOf(cluster config.Cluster) (isEtcd bool, addresses []*url.URL, err error) {
	for _, uri := range cluster.URIs() {
		if address, err := url.Parse(uri); err == nil {
			isEtcd, addresses = address.Scheme == "etcd", append(addresses, address)
		}
	}
	if !isEtcd && cluster.User+cluster.CACert+cluster.CertCert != "" {
		err = errors.New("disagg_cluster: user, ca_cert and cert_cert are for etcd, which cluster_uri does not name: a router's store takes internal_request_auth_key and tls")
	}
	return isEtcd, addresses, err
}

// routerStore is a worker's side of a router's store, Baton's or TensorRT-LLM's.
type routerStore struct {
	base  *url.URL
	peers http.RoundTripper
}

func (s routerStore) address() *url.URL { return s.base }
func (s routerStore) close()            {}

// keep renews before it writes, since each write makes a router prepare the worker anew.
func (s routerStore) keep(ctx context.Context, key, value string, ttlSeconds int64) error {
	query := url.Values{"key": {key}, "ttl": {strconv.FormatInt(ttlSeconds, 10)}}
	if renewed, err := s.call(ctx, http.MethodGet, expirePath, query, nil); renewed || err != nil {
		return err
	}
	body, err := json.Marshal(storeItem{Key: key, Value: value, TTL: float64(ttlSeconds), Overwrite: true})
	if err != nil {
		return err
	}
	written, err := s.call(ctx, http.MethodPost, setPath, nil, body)
	if err == nil && !written {
		return fmt.Errorf("%s refused the record", setPath)
	}
	return err
}

func (s routerStore) remove(ctx context.Context, key string) error {
	_, err := s.call(ctx, http.MethodDelete, deletePath, url.Values{"key": {key}}, nil)
	return err
}

func (s routerStore) call(ctx context.Context, method, path string, query url.Values, body []byte) (bool, error) {
	target := s.base.JoinPath(path)
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := s.peers.RoundTrip(request)
	if err != nil {
		return false, err
	}
	defer func() { _ = response.Body.Close() }() // it was only read
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxItemBytes))
	switch result := gjson.GetBytes(answer, "result"); {
	case err != nil:
		return false, err
	case result.Exists():
		return result.Bool(), nil
	case response.StatusCode == http.StatusNotFound:
		return false, fmt.Errorf("%s answered 404, so this is no store: give that router a disagg_cluster block without etcd", path)
	}
	message := gjson.GetBytes(answer, "message").Str
	if message == "" {
		message = strings.TrimSpace(string(answer))
	}
	return false, fmt.Errorf("%s answered %d: %s", path, response.StatusCode, api.Excerpt(message, 256))
}
