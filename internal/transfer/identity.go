package transfer

import (
	"fmt"

	"baton/internal/device"
)

// wireVersion is raised only when old and new workers cannot understand each
// other. New fields and new kinds of message need no new version: they are skipped.
const wireVersion = 1

// Fingerprint is the digests of what decides a worker's KV.
type Fingerprint struct {
	Weights   string `json:"weights"`
	Config    string `json:"config"`
	Tokenizer string `json:"tokenizer"`
}

// Identity is what two workers must agree on before any KV moves. Their block
// sizes and kernel sets may differ.
type Identity struct {
	Fingerprint Fingerprint
	Layout      device.CacheLayout
}

// greet is the hello of a receiver with this identity.
func (id Identity) greet(ticket Ticket) hello {
	return hello{
		Ticket: ticket, Version: wireVersion, Fingerprint: id.Fingerprint, KVType: device.BF16.String(),
		Layers: id.Layout.Layers, Heads: id.Layout.Heads, HeadSize: id.Layout.HeadSize,
	}
}

// accept names the first thing in which a receiver differs from this sender.
func (id Identity) accept(theirs hello) error {
	ours := id.greet(theirs.Ticket)
	for _, field := range []struct {
		name         string
		ours, theirs any
	}{
		{"wire version", ours.Version, theirs.Version},
		{"KV type", ours.KVType, theirs.KVType},
		{"number of layers", ours.Layers, theirs.Layers},
		{"number of KV heads", ours.Heads, theirs.Heads},
		{"head size", ours.HeadSize, theirs.HeadSize},
		{"model config", ours.Fingerprint.Config, theirs.Fingerprint.Config},
		{"weights", ours.Fingerprint.Weights, theirs.Fingerprint.Weights},
		{"tokenizer", ours.Fingerprint.Tokenizer, theirs.Fingerprint.Tokenizer},
	} {
		if field.ours != field.theirs {
			return fmt.Errorf("the workers differ in %s (context %v, generation %v): start both from the same model, dtype and release",
				field.name, field.ours, field.theirs)
		}
	}
	return nil
}
