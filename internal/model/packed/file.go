package packed

import (
	"encoding/json/v2"
	"fmt"
	"hash/crc32"
	"os"
)

// A file is the matrices, the size of each, and then a trailer: JSON, padded with spaces.
const sizeBytes, trailerBytes = 8, 4096

type trailer struct {
	Version int    `json:"version"`
	Key     string `json:"key"`
	Label   string `json:"label"`
	Layout  string `json:"layout"`
	// Checksum is the CRC-32C of the CRC-32Cs of the chunks, which threads can check side by side.
	Checksum uint32 `json:"checksum"`
}

// chunkBytes is a multiple of a huge page, since the system gives those only to whole, aligned writes.
const chunkBytes = 8 << 20

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func combine(sums []uint32) uint32 { return crc32.Checksum(fmt.Append(nil, sums), castagnoli) }

func readTrailer(file *os.File, size int64) (t trailer, err error) {
	text := make([]byte, trailerBytes)
	if _, err := file.ReadAt(text, size-trailerBytes); err != nil {
		return t, err
	}
	return t, json.Unmarshal(text, &t)
}
