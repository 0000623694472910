package transfer

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"baton/internal/device"
)

// wireVersion is raised only when old and new workers cannot understand each
// other. New fields and new kinds of message need no new version: they are skipped.
const wireVersion = 3

// Fingerprint is the digests of what decides a worker's KV.
type Fingerprint struct {
	Weights   string `json:"weights"`
	Config    string `json:"config"`
	Tokenizer string `json:"tokenizer"`
}

// Identity is what two workers must agree on before any KV moves. Their block
// sizes, parallel layouts and kernel sets may differ.
type Identity struct {
	Fingerprint Fingerprint
	Layout      device.CacheLayout // of the whole model
}

// Digest is short, and equal for workers that can hand over to each other.
func (id Identity) Digest(backend Backend) string {
	sum := sha256.Sum256(fmt.Append(nil, id.greet().traits(), backend.surest()))
	return hex.EncodeToString(sum[:8])
}

// greet is the start of the hello of a receiver with this identity.
func (id Identity) greet() hello {
	return hello{
		Version: wireVersion, Fingerprint: id.Fingerprint, KVType: id.Layout.Type.String(),
		Layers: id.Layout.Layers, Heads: id.Layout.Heads, HeadSize: id.Layout.HeadSize,
		LatentSize: id.Layout.LatentSize, Windows: describeWindows(id.Layout),
	}
}

// describeWindows lists the layers' windows, up to where they repeat.
func describeWindows(layout device.CacheLayout) string {
	words := make([]string, layout.Layers)
	for layer := range words {
		switch w := layout.Window(layer); {
		case w.Size == 0:
			words[layer] = "none"
		case w.Chunked:
			words[layer] = fmt.Sprint("chunks of ", w.Size)
		default:
			words[layer] = strconv.Itoa(w.Size)
		}
	}
	period := min(1, len(words))
	for !slices.Equal(words[period:], words[:len(words)-period]) {
		period++
	}
	return strings.Join(words[:period], "/")
}

type trait struct {
	name  string
	value any
}

func (h hello) traits() []trait {
	return []trait{
		{"wire version", h.Version},
		{"KV type", h.KVType},
		{"number of layers", h.Layers},
		{"number of KV heads", h.Heads},
		{"head size", h.HeadSize},
		{"model config", h.Fingerprint.Config},
		{"latent size", h.LatentSize},
		{"attention windows", h.Windows},
		{"weights", h.Fingerprint.Weights},
		{"tokenizer", h.Fingerprint.Tokenizer},
	}
}

// accept names the first thing in which a receiver differs from this sender.
func (id Identity) accept(greeting hello) error {
	theirs := greeting.traits()
	for i, ours := range id.greet().traits() {
		if ours != theirs[i] {
			return Errorf(Mismatch, "the workers differ in %s (context %v, generation %v): start both from the same model, dtype, quantization, kv_cache_config.dtype, max_attention_window and release",
				ours.name, ours.value, theirs[i].value)
		}
	}
	return nil
}

// prove shows that a receiver has the key. It is good for one ticket, and so for one use.
func prove(key string, ticket Ticket) []byte {
	if key == "" {
		return nil
	}
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write(append([]byte("baton KV fetch "), ticket[:]...))
	return mac.Sum(nil)
}

func authorize(key string, greeting hello) error {
	if key != "" && !hmac.Equal(greeting.Proof, prove(key, greeting.Ticket)) {
		return Errorf(Unauthorized, "the fetch is not signed with the context worker's key: give both workers the same internal_request_auth_key")
	}
	return nil
}
