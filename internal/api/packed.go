package api

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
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

func unpackIDs(text []byte) ([]int32, error) {
	packed, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil || len(packed)%4 != 0 {
		return nil, errors.New("must be little-endian int32 values in standard base64")
	}
	ids := make([]int32, len(packed)/4)
	for i := range ids {
		ids[i] = int32(binary.LittleEndian.Uint32(packed[4*i:]))
	}
	return ids, nil
}
