package config

import (
	"slices"
	"strings"
)

// The variables that set keys, which no flag does: a command line is public.
const (
	apiKeysVariable     = "BATON_API_KEYS"
	internalKeyVariable = "BATON_INTERNAL_REQUEST_AUTH_KEY"
	passwordVariable    = "BATON_ETCD_PASSWORD"
)

// Access says who may call a router or a worker, and how they are reached.
type Access struct {
	// APIKeys are the bearer tokens of clients; with none, anyone may call.
	APIKeys []Secret `yaml:"api_keys"`
	// InternalRequestAuthKey is shared by routers and workers, and guards all that passes between them.
	InternalRequestAuthKey Secret `yaml:"internal_request_auth_key"`
	// AllowKeylessRouter lets a worker that has the key serve TensorRT-LLM's router, which only signs with it.
	AllowKeylessRouter bool `yaml:"allow_keyless_router"`
	// TLS encrypts HTTP and KV transfers over TCP.
	TLS TLS `yaml:"tls"`
}

// TLS names PEM files.
type TLS struct {
	// CertFile is this server's certificate, followed by its chain.
	CertFile string `yaml:"cert_file"`
	// KeyFile is that certificate's private key.
	KeyFile string `yaml:"key_file"`
	// CAFile has the authorities that sign the other servers' certificates. With it, they are called over TLS.
	CAFile string `yaml:"ca_file"`
	// ServerName is the name that their certificates must have; empty means the host that is dialled.
	ServerName string `yaml:"server_name"`
}

func (t *TLS) check(d *decoder, v *value) {
	d.wantTogether(v, "cert_file", "key_file")
	if t.ServerName != "" && t.CAFile == "" {
		d.invalid(v.get("server_name"), "needs ca_file beside it, which turns TLS on for calls to other servers")
	}
}

// wantTogether reports one of two keys that stands without the other.
func (d *decoder) wantTogether(v *value, a, b string) {
	isWritten := func(name string) bool { return v.get(name).isSet() && v.get(name).text != "" }
	if isWritten(b) {
		a, b = b, a
	}
	if isWritten(a) && !isWritten(b) {
		d.invalid(v.get(a), "needs %s beside it: set both, or neither", b)
	}
}

// decodeKeys refuses an empty key, which is usually a variable that was not set.
func (d *decoder) decodeKeys(v *value, out *[]Secret) {
	*out = nil
	for _, text := range d.scalars(v) {
		*out = append(*out, Secret(text))
	}
	if slices.ContainsFunc(*out, func(key Secret) bool { return key == "" || strings.ContainsFunc(string(key), isNotVisible) }) {
		d.invalid(v, "has a key that is empty, or that no HTTP header can carry: use visible ASCII characters and no space")
	}
}

func isNotVisible(r rune) bool { return r <= ' ' || r > '~' }

// readVariable reports whether v sets a key. It replaces the file's.
func (a *Access) readVariable(d *decoder, v *value) bool {
	switch v.name {
	case apiKeysVariable:
		keys := *v
		keys.kind = list
		for text := range strings.SplitSeq(v.text, ",") {
			keys.children = append(keys.children, &value{kind: scalar, text: text})
		}
		d.decodeKeys(&keys, &a.APIKeys)
	case internalKeyVariable:
		a.InternalRequestAuthKey = Secret(v.text)
	default:
		return false
	}
	return true
}
