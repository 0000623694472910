package transfer

import (
	"encoding/binary"
	"time"
)

type kind byte

const (
	kindHello kind = iota + 1
	kindRefusal
	kindOpen
	kindRenew
	kindWant
	kindBatch
	kindTrailer
	kindAcknowledge
	kindPull
	kindGrant
	kindDescriptor
	kindCredit
	kindAnnex
	lastKind = kindAnnex
)

type hello struct {
	Ticket      Ticket      `json:"ticket"`
	Proof       []byte      `json:"proof,omitempty"`
	Version     int         `json:"version"`
	Fingerprint Fingerprint `json:"fingerprint"`
	KVType      string      `json:"kv_type"`
	Layers      int         `json:"layers"`
	Heads       int         `json:"heads"`
	HeadSize    int         `json:"head_size"`
	LatentSize  int         `json:"latent_size,omitzero"`
	Windows     string      `json:"windows,omitzero"`
	Transports  []string    `json:"transports"`
	// Early asks the sender to wait for the hold.
	Early bool `json:"early,omitzero"`
	// TimeoutMillis is how long the receiver lets the sender be silent.
	TimeoutMillis int64 `json:"timeout_ms"`
}

type open struct {
	Prompt      []byte   `json:"prompt"` // 4 little-endian bytes for each id
	LeaseMillis int64    `json:"lease_ms"`
	Pass        Ticket   `json:"pass"`
	Members     []Member `json:"members"`
}

// maxOpenBytes has room for thousands of ranks, and for the ids in base64.
func maxOpenBytes(maxPrompt int) int { return maxMessageBytes + 6*maxPrompt }

func packIDs(ids []int32) []byte {
	packed := make([]byte, 0, 4*len(ids))
	for _, id := range ids {
		packed = binary.LittleEndian.AppendUint32(packed, uint32(id))
	}
	return packed
}

func unpackIDs(packed []byte) []int32 {
	ids := make([]int32, len(packed)/4)
	for i := range ids {
		ids[i] = int32(binary.LittleEndian.Uint32(packed[4*i:]))
	}
	return ids
}

// want is what the receiver lacks. Both ends narrow it to each layer's window.
type want struct {
	Positions Range  `json:"positions"`
	Annex     string `json:"annex,omitzero"`
}

type acknowledgement struct {
	Moved Moved `json:"moved"`
}

// part is the KV that one lane carries: some heads of every Stride-th layer.
type part struct {
	Shard     Shard `json:"shard"`
	Stride    int   `json:"stride"`
	Positions Range `json:"positions"`
}

func (p part) layers() int { return (p.Shard.Layers.Len() + p.Stride - 1) / p.Stride }

func (p part) layer(index int) int { return p.Shard.Layers.From + index*p.Stride }

type pull struct {
	Pass          Ticket `json:"pass"`
	Part          part   `json:"part"`
	TimeoutMillis int64  `json:"timeout_ms"`
	// These matter on a lane's first use.
	Transports  []string `json:"transports,omitempty"`
	RegionBytes int      `json:"region_bytes,omitzero"`
}

type grant struct {
	Transport   string `json:"transport"`
	RegionBytes int    `json:"region_bytes"`
}

// descriptor is a channel's, or says that TCP is to carry the KV after all.
type descriptor struct {
	Data []byte `json:"data,omitempty"`
	TCP  bool   `json:"tcp,omitzero"`
}

// piece is the next positions of one of a part's layers. The message of a batch is
// its pieces, each as three little-endian words, and their KV lies end to end.
type piece struct {
	index    uint32 // among the part's layers
	tokens   uint32
	checksum uint32
}

const pieceBytes = 12

func (p piece) appendTo(batch []byte) []byte {
	batch = binary.LittleEndian.AppendUint32(batch, p.index)
	batch = binary.LittleEndian.AppendUint32(batch, p.tokens)
	return binary.LittleEndian.AppendUint32(batch, p.checksum)
}

func readPiece(batch []byte) piece {
	return piece{binary.LittleEndian.Uint32(batch), binary.LittleEndian.Uint32(batch[4:]), binary.LittleEndian.Uint32(batch[8:])}
}

// milliseconds reads a peer's duration, within bounds that a timer can take.
func milliseconds(count int64) time.Duration {
	return time.Duration(min(max(count, 1), time.Hour.Milliseconds())) * time.Millisecond
}

// renewalsPerLease leaves room for one that is late.
const renewalsPerLease = 3
