package api

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"unsafe"
)

// PackIDs writes token ids as prompt_token_ids_b64 has them: little-endian int32, in base64.
func PackIDs(ids []int32) string {
	packed := make([]byte, 0, 4*len(ids))
	for _, id := range ids {
		packed = binary.LittleEndian.AppendUint32(packed, uint32(id))
	}
	return base64.StdEncoding.EncodeToString(packed)
}

// UnpackIDs reads what PackIDs writes.
func UnpackIDs(text string) ([]int32, error) { return unpackIDs([]byte(text)) }

// unpackIDs decodes straight into the ids, since a generation worker is waited for. Baton's platforms are all little-endian.
func unpackIDs(text []byte) ([]int32, error) {
	ids := make([]int32, base64.StdEncoding.DecodedLen(len(text))/4+1)
	n, err := base64.StdEncoding.Decode(unsafe.Slice((*byte)(unsafe.Pointer(&ids[0])), 4*len(ids)), text)
	if err != nil || n%4 != 0 {
		return nil, errors.New("must be little-endian int32 values in standard base64")
	}
	return ids[: n/4 : n/4], nil
}
