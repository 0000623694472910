// Package kvevents follows the KV events that vLLM and SGLang publish over ZeroMQ: it puts one
// data-parallel rank's batches in order, decodes them, and gives their blocks names that a
// router can compute from a prompt. Matching prompts is left to packages placement and policy.
package kvevents

import (
	"errors"
	"fmt"
)

// Kind is the type of an event, as the engines spell it.
type Kind string

// The kinds. An event of any other is skipped.
const (
	Stored  Kind = "BlockStored"
	Removed Kind = "BlockRemoved"
	Cleared Kind = "AllBlocksCleared"
)

// Event is one change to a cache. Its hashes are the engine's, which mean nothing elsewhere.
type Event struct {
	Kind   Kind
	Hashes []uint64
	// Offloaded says that the blocks are in a slower tier than the device's memory.
	Offloaded bool
	// Group is the set of layers that they belong to.
	Group int

	// The rest is for Stored.
	Parent    uint64
	HasParent bool
	Tokens    []int32
	BlockSize int
	// Windowed says that the group keeps only a part of each prompt.
	Windowed      bool
	Adapter, Salt string
	// Plain is how many leading blocks depend on no more than these and the tokens. The next has an image, say.
	Plain int
}

// The fields of an event that is written as an array, after its type. Later ones are skipped.
var positions = map[Kind][]string{
	Stored: {"block_hashes", "parent_block_hash", "token_ids", "block_size", "lora_id", "medium", "lora_name",
		"extra_keys", "group_idx", "kv_cache_spec_kind"},
	Removed: {"block_hashes", "medium", "group_idx"},
}

// Decode reads a batch: [time, events, rank], in which an event is a map or, from older engines, an array.
func Decode(payload []byte) ([]Event, error) {
	r := &reader{rest: payload}
	fields := r.array()
	if r.err != nil || fields < 2 {
		return nil, errors.New("the batch is not a MessagePack array of a time and events")
	}
	r.skip()
	var events []Event
	for i := range r.array() {
		e := r.event()
		if r.err != nil {
			return nil, fmt.Errorf("event %d: %w", i, r.err)
		}
		if e.Kind == Cleared || positions[e.Kind] != nil { // an unknown one may be three bytes long, and would take fifty times that
			events = append(events, e)
		}
	}
	return events, r.err
}

// draft is an event whose fields, which may come in any order, have yet to be put together.
type draft struct {
	Event
	numberedAdapter bool
	extraKeys       reader
}

func (r *reader) event() Event {
	var d draft
	if r.isMap() {
		d.Kind = r.kindOfMap()
		for range r.object() {
			r.field(&d, string(r.bytes()))
		}
	} else if length := r.array(); length > 0 {
		d.Kind = Kind(r.bytes())
		for i := range length - 1 {
			if names := positions[d.Kind]; i < len(names) {
				r.field(&d, names[i])
			} else {
				r.skip()
			}
		}
	}
	if r.err == nil {
		r.err = d.finish()
	}
	return d.Event
}

// kindOfMap looks ahead, since an unknown kind of event may use a field's name for something else.
func (r reader) kindOfMap() Kind {
	for range r.object() {
		if string(r.bytes()) == "type" {
			return Kind(r.bytes())
		}
		r.skip()
	}
	return ""
}

func (r *reader) field(d *draft, name string) {
	if r.err != nil || r.null() {
		return
	}
	if positions[d.Kind] == nil {
		r.skip()
		return
	}
	switch name {
	case "block_hashes":
		d.Hashes = list(r, r.hash)
	case "parent_block_hash":
		d.Parent, d.HasParent = r.hash(), true
	case "token_ids":
		d.Tokens = list(r, r.token)
	case "block_size":
		d.BlockSize = int(r.integer())
	case "lora_id":
		d.numberedAdapter = r.integer() > 0
	case "medium":
		d.Offloaded = string(r.bytes()) != "GPU"
	case "lora_name", "metadata":
		r.adapterOrMetadata(d)
	case "cache_salt":
		d.Salt = string(r.bytes())
	case "extra_keys":
		d.extraKeys = *r
		r.skip()
	case "group_idx":
		d.Group = int(r.integer())
	case "kv_cache_spec_kind":
		kind := string(r.bytes())
		d.Windowed = kind != "full_attention" && kind != "mla_attention" && kind != "sink_full_attention"
	default:
		r.skip()
	}
	if r.err != nil {
		r.err = fmt.Errorf("%s: %w", name, r.err)
	}
}

// adapterOrMetadata reads the place in an array where vLLM has an adapter's name, and SGLang a map with the salt.
func (r *reader) adapterOrMetadata(d *draft) {
	if !r.isMap() {
		d.Adapter = string(r.bytes())
		return
	}
	for range r.object() {
		if string(r.bytes()) == "cache_salt" && r.isText() {
			d.Salt = string(r.bytes())
		} else {
			r.skip()
		}
	}
}

func (d *draft) finish() error {
	switch {
	case d.Kind == "":
		return errors.New("it has no type")
	case positions[d.Kind] != nil && d.Hashes == nil:
		return errors.New("it has no block_hashes")
	case d.Kind != Stored, d.numberedAdapter && d.Adapter == "": // no request names an adapter by number
		return nil
	}
	d.Plain = len(d.Hashes)
	if d.extraKeys.rest != nil {
		d.readExtraKeys(&d.extraKeys)
	}
	return d.extraKeys.err
}

// readExtraKeys reads vLLM's list of what else each block's hash covers: the adapter's
// name, images, the salt in a prompt's first block, and embeddings, in that order.
func (d *draft) readExtraKeys(r *reader) {
	for block := range min(r.array(), len(d.Hashes)) {
		if r.null() {
			continue
		}
		for key := range r.array() {
			switch {
			case r.isText() && key == 0 && d.Adapter != "":
				r.skip()
			case r.isText() && block == 0 && !d.HasParent:
				d.Salt = string(r.bytes())
			default:
				d.Plain = block
				return
			}
		}
	}
}
