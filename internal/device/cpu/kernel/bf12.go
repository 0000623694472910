package kernel

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// BF12 holds any BF16 weights exactly, and most in 12 bits. Their high bytes, a
// sign and seven bits of exponent, take few values, so a block lists its 16
// commonest and a weight has a 4-bit index. A round with any other high byte has an escape.
//
//	header: the 16 high bytes; where the block's escapes start, in 64 bits; padding
//	round:  32 low bytes; 16 bytes of indexes, those of the last 16 weights in the high bits
//	escape: the number of rounds from its own to the block's end, in 32 bits; 32 high bytes
//
// The escapes of all panels are kept together, and each block's end with 32 clear bits.
var BF12 = &Coding{Plain: BF16, name: "BF12", blockSteps: CodedSteps, headerBytes: bf12RoundBytes, stepBytes: bf12RoundBytes / 2}

const (
	roundValues    = 2 * CodedPanelWidth
	nibbleBytes    = roundValues / 2
	bf12RoundBytes = roundValues + nibbleBytes
	countBytes     = 4
	escapeBytes    = countBytes + roundValues
)

// HasBF12 says whether the set is faster with BF12 than with BF16.
func (s *Set) HasBF12() bool { return s.coded[BF12] != nil }

// slot is the place of a weight among those of its round. It is the order from
// which unpacking bytes within each half of a register gives the Format BF16.
func slot(step, column int) int { return column&4<<2 | step&1<<3 | column&3<<1 | column>>3 }

func nibble(nibbles []byte, slot int) byte {
	return nibbles[slot%nibbleBytes] >> (slot / nibbleBytes * 4) & 15
}

// BF12Plan is how one panel is to be coded.
type BF12Plan struct {
	tables  []highBytes // by block
	Escapes int         // rounds that have one
}

// EscapeBytes is the size of the panel's escapes.
func (p *BF12Plan) EscapeBytes() int { return p.Escapes*escapeBytes + len(p.tables)*countBytes }

type highBytes [16]byte

// unlisted stands for the index of a high byte that has none.
const unlisted = 16

func (t *highBytes) indexes() (indexes [256]byte) {
	for i := range indexes {
		indexes[i] = unlisted
	}
	for i, high := range t {
		indexes[high] = byte(i)
	}
	return indexes
}

// PlanBF12 studies a panel in the Format BF16, which has an even number of steps.
func PlanBF12(panel []byte) (p BF12Plan) {
	for block := range slices.Chunk(View[uint16](panel), CodedSteps*CodedPanelWidth) {
		table := commonest(block)
		p.tables = append(p.tables, table)
		for indexes := table.indexes(); len(block) > 0; block = block[roundValues:] {
			var all byte
			for four := (*[roundValues]uint16)(block)[:]; len(four) >= 4; four = four[4:] {
				all |= indexes[four[0]>>8] | indexes[four[1]>>8] | indexes[four[2]>>8] | indexes[four[3]>>8]
			}
			p.Escapes += int(all / unlisted)
		}
	}
	return p
}

func commonest(block []uint16) (table highBytes) {
	var counts [4][256]uint16 // several, so that neighbours do not wait for each other
	for ; len(block) >= 4; block = block[4:] {
		counts[0][block[0]>>8]++
		counts[1][block[1]>>8]++
		counts[2][block[2]>>8]++
		counts[3][block[3]>>8]++
	}
	ranked := make([]int, 0, 256)
	for high := range 256 {
		if count := int(counts[0][high] + counts[1][high] + counts[2][high] + counts[3][high]); count > 0 {
			ranked = append(ranked, count<<8|high)
		}
	}
	slices.SortFunc(ranked, func(a, b int) int { return cmp.Compare(b, a) })
	for i := range min(len(ranked), len(table)) {
		table[i] = byte(ranked[i])
	}
	return table
}

// Encode writes the panel to dst, and its escapes to those of all panels from the given offset on.
func (p *BF12Plan) Encode(dst, panel, escapes []byte, offset int) {
	weights := View[uint16](panel)
	for _, table := range p.tables {
		clear(dst[:BF12.headerBytes])
		copy(dst, table[:])
		binary.LittleEndian.PutUint64(dst[len(table):], uint64(offset))
		dst = dst[BF12.headerBytes:]
		indexes := table.indexes()
		for left := min(CodedSteps/2, len(weights)/roundValues); left > 0; left-- {
			round := (*[roundValues]uint16)(weights)
			if !encodeRound((*[bf12RoundBytes]byte)(dst), round, &indexes) {
				binary.LittleEndian.PutUint32(escapes[offset:], uint32(left))
				for i, bits := range round {
					escapes[offset+countBytes+(i&7|i&8<<1|i&16>>1)] = byte(bits >> 8)
				}
				offset += escapeBytes
			}
			dst, weights = dst[bf12RoundBytes:], weights[roundValues:]
		}
		binary.LittleEndian.PutUint32(escapes[offset:], 0)
		offset += countBytes
	}
}

// encodeRound reports whether every high byte has an index.
func encodeRound(dst *[bf12RoundBytes]byte, round *[roundValues]uint16, indexes *[256]byte) bool {
	var all byte
	for i := range 8 {
		a, b, c, d := round[i], round[16+i], round[8+i], round[24+i]
		dst[i], dst[8+i], dst[16+i], dst[24+i] = byte(a), byte(b), byte(c), byte(d)
		ia, ib, ic, id := indexes[a>>8], indexes[b>>8], indexes[c>>8], indexes[d>>8]
		dst[roundValues+i], dst[roundValues+8+i] = ia|ic<<4, ib|id<<4
		all |= ia | ib | ic | id
	}
	return all < unlisted
}

func bf12Column(dst []float32, block, escapes []byte, column int) {
	table, rounds := (*highBytes)(block), block[BF12.headerBytes:]
	escapes = escapes[binary.LittleEndian.Uint64(block[len(table):]):]
	for step := range dst {
		round, at := rounds[step/2*bf12RoundBytes:], slot(step, column)
		high := table[nibble(round[roundValues:], at)]
		if int(binary.LittleEndian.Uint32(escapes)) == len(dst)/2-step/2 {
			high = escapes[countBytes+at]
			escapes = escapes[step%2*escapeBytes:]
		}
		dst[step] = FromBF16(uint16(high)<<8 | uint16(round[at]))
	}
}
