package api

import (
	"fmt"
	"net/url"
	"strings"
)

// BaseURL reads the value of --url: a server's address, with or without its scheme and its /v1.
func BaseURL(address string) (*url.URL, error) {
	base := address
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	u, err := url.Parse(strings.TrimSuffix(strings.TrimRight(base, "/"), "/v1"))
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("--url: %q is not an HTTP address: write one such as http://localhost:8000", address)
	}
	return u, nil
}
