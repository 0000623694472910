package api

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"strings"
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
func UnpackIDs(text string) ([]int32, error) { return unpackIDs([]byte(lineBreaks.Replace(text))) }

var lineBreaks = strings.NewReplacer("\r", "", "\n", "")

// unpackIDs decodes a little at a time, since fresh memory for all of it would cost as much as the decoding.
func unpackIDs(text []byte) ([]int32, error) {
	var packed [3 << 10]byte
	ids := make([]int32, 0, len(text)*3/16)
	for len(text) > 0 {
		piece := text[:min(len(text), 4<<10)]
		n, err := base64.StdEncoding.Decode(packed[:], piece)
		if text = text[len(piece):]; err != nil || n%4 != 0 {
			return nil, errors.New("must be little-endian int32 values in standard base64")
		}
		for i := 0; i < n; i += 4 {
			ids = append(ids, int32(binary.LittleEndian.Uint32(packed[i:i+4])))
		}
	}
	return ids, nil
}
