package worker

import (
	"bytes"
	"encoding/json/v2"
	"slices"

	"baton/internal/api"
	"baton/internal/transfer"
)

const opaqueStateVersion = 2

// opaqueState is encoded_opaque_state: all that a generation worker needs from
// a context worker, through a router that may know nothing of Baton.
type opaqueState struct {
	Version int             `json:"version"`
	Address string          `json:"address"` // of the transfer listener
	Ticket  transfer.Ticket `json:"ticket"`
	Seed    uint64          `json:"seed"` // so that a request without one goes on with the same noise
}

const checksumMember = `,"checksum":`

func (s opaqueState) encode() ([]byte, error) {
	s.Version = opaqueStateVersion
	data, err := json.Marshal(s)
	return sealed(bytes.TrimSuffix(data, []byte("}"))), err
}

// sealed ends an open object with the checksum of all its bytes.
func sealed(members []byte) []byte {
	return slices.Concat(members, []byte(checksumMember+`"`+checksum(members)+`"}`))
}

// parseOpaqueState skips unknown members, so that later versions can add some.
func parseOpaqueState(data []byte) (opaqueState, error) {
	var s opaqueState
	err := json.Unmarshal(data, &s)
	if s.Version != 0 && s.Version != opaqueStateVersion {
		return s, api.Invalid(api.OpaqueStateField, "has version %d, but this worker reads %d: run one version of Baton on both workers", s.Version, opaqueStateVersion)
	}
	host, _ := splitAddress(s.Address)
	if err != nil || s.Version == 0 || host == "" || s.Ticket == (transfer.Ticket{}) {
		return s, api.Invalid(api.OpaqueStateField, "is not what a Baton context worker writes: both workers of a request must be Baton's")
	}
	if members, _, _ := bytes.Cut(data, []byte(checksumMember)); !bytes.Equal(data, sealed(members)) {
		return s, api.Invalid(api.OpaqueStateField, "fails its checksum: pass it on as the context worker wrote it")
	}
	return s, nil
}
