package kernel

import (
	"encoding/binary"

	"baton/internal/device"
)

// Sizes that all quantized types and all sets share. The generator knows them too.
const (
	// QuantPanelWidth is the number of columns in a panel of quantized weights.
	QuantPanelWidth = 16

	groupValues = 32
	groupQuads  = groupValues / 4
	lineBytes   = 4 * QuantPanelWidth // four inputs of every column
	scaleBytes  = 2 * QuantPanelWidth // a float16, or two int8, for every column
)

// Quant is a quantized type of weights. A weight is scale*(code-offset) or, in
// types with a minimum, scale*code+minimum. The 32 weights of a group, which
// are consecutive inputs of one column, share those.
//
// A panel is stored block after block, and a block is one group or, in K types, eight:
//
//	block: 16 float16 scales; 16 float16 minimums, if any; its groups
//	group: in K types, 16 int8 factors of the scales, then 16 of the minimums
//	       (in Q6_K, of the scales of the group's second half); lines of codes
//
// Byte 4c+i of a line belongs to column c and input 4q+i, for some quads q. With
// 8 bits, line q holds quad q, signed. With fewer, codes are unsigned, and line j
// of the first four holds the low four bits of quad 2j and, above them, of quad
// 2j+1. The other lines hold the remaining bits, quad after quad from bit 0 up.
type Quant struct {
	Type device.DType

	bits    int
	offset  int
	minimum bool
	halves  bool // each half of a group has its own scale
	decode  func(block []byte, group int) storedGroup
}

// Quants lists every quantized type.
var Quants = []*Quant{
	{Type: device.Q8_0, bits: 8, decode: decodeQ8_0},
	{Type: device.Q4_0, bits: 4, offset: 8, decode: decodeQ4_0},
	{Type: device.Q5_0, bits: 5, offset: 16, decode: decodeQ5_0},
	{Type: device.Q5_1, bits: 5, minimum: true, decode: decodeQ5_1},
	{Type: device.Q4_K, bits: 4, minimum: true, decode: decodeQ4_K},
	{Type: device.Q5_K, bits: 5, minimum: true, decode: decodeQ5_K},
	{Type: device.Q6_K, bits: 6, offset: 32, halves: true, decode: decodeQ6_K},
}

// QuantOf is nil unless the type is quantized.
func QuantOf(dtype device.DType) *Quant {
	for _, q := range Quants {
		if q.Type == dtype {
			return q
		}
	}
	return nil
}

// groups is the number of groups in a block.
func (q *Quant) groups() int { return q.Type.BlockValues() / groupValues }

func (q *Quant) headerBytes() int {
	if q.minimum {
		return 2 * scaleBytes
	}
	return scaleBytes
}

func (q *Quant) factorBytes() int {
	if q.groups() > 1 {
		return scaleBytes
	}
	return 0
}

func (q *Quant) groupBytes() int { return q.factorBytes() + q.bits*lineBytes }

func (q *Quant) blockBytes() int { return q.headerBytes() + q.groups()*q.groupBytes() }

// PanelBytes is the size of a panel of so many inputs.
func (q *Quant) PanelBytes(inputs int) int { return inputs / q.Type.BlockValues() * q.blockBytes() }

// PackColumn moves one output's row of GGUF blocks into a column of a panel.
func (q *Quant) PackColumn(panel []byte, column int, row []byte) {
	groups, header, factors, size := q.groups(), q.headerBytes(), q.factorBytes(), q.Type.Size()
	for ; len(row) > 0; row = row[size:] {
		block := panel
		panel = panel[header:]
		for group := range groups {
			g := q.decode(row, group)
			binary.LittleEndian.PutUint16(block[2*column:], g.scale)
			if q.minimum {
				binary.LittleEndian.PutUint16(block[scaleBytes+2*column:], g.minimum)
			}
			if factors > 0 {
				panel[column], panel[QuantPanelWidth+column] = g.factors[0], g.factors[1]
			}
			q.packCodes(panel[factors+4*column:], &g.quads)
			panel = panel[factors+q.bits*lineBytes:]
		}
	}
}

// eachByte repeats a byte's mask over a quad.
const eachByte = 0x01010101

// packCodes writes the first word of each line.
func (q *Quant) packCodes(lines []byte, quads *[groupQuads]uint32) {
	words := *quads
	if q.bits < 8 {
		for line := range 4 {
			words[line] = quads[2*line]&(15*eachByte) | quads[2*line+1]&(15*eachByte)<<4
		}
		words[4], words[5] = 0, 0
		for i, extra := 0, q.bits-4; extra > 0 && i < groupQuads; i++ {
			words[4+i*extra/8] |= quads[i] >> 4 & (3 * eachByte) << (i * extra % 8)
		}
	}
	for line, word := range words[:q.bits] {
		binary.LittleEndian.PutUint32(lines[line*lineBytes:], word)
	}
}

// weightGroup is a group of one column, unpacked.
type weightGroup struct {
	codes   [groupValues]int8
	scales  [2]float32 // of each half
	minimum float32
}

// unpack reads a column's group, counted from the panel's start. Its products are exact.
func (q *Quant) unpack(g *weightGroup, panel []byte, column, group int) {
	block := panel[group/q.groups()*q.blockBytes():]
	scale := FromF16(binary.LittleEndian.Uint16(block[2*column:]))
	g.scales, g.minimum = [2]float32{scale, scale}, 0
	if q.minimum {
		g.minimum = FromF16(binary.LittleEndian.Uint16(block[scaleBytes+2*column:]))
	}
	packed := block[q.headerBytes()+group%q.groups()*q.groupBytes():]
	if q.factorBytes() > 0 {
		first, second := float32(int8(packed[column])), float32(int8(packed[QuantPanelWidth+column]))
		g.scales, g.minimum = [2]float32{scale * first, scale * first}, g.minimum*second
		if q.halves {
			g.scales[1] = scale * second
		}
	}
	lines := packed[q.factorBytes()+4*column:]
	for i := range groupQuads {
		quad := q.unpackQuad(lines, i)
		g.codes[4*i], g.codes[4*i+1], g.codes[4*i+2], g.codes[4*i+3] = int8(quad), int8(quad>>8), int8(quad>>16), int8(quad>>24)
	}
}

func (q *Quant) unpackQuad(lines []byte, i int) uint32 {
	if q.bits == 8 {
		return binary.LittleEndian.Uint32(lines[i*lineBytes:])
	}
	quad := binary.LittleEndian.Uint32(lines[i/2*lineBytes:]) >> (i % 2 * 4) & (15 * eachByte)
	if extra := q.bits - 4; extra > 0 {
		high := binary.LittleEndian.Uint32(lines[(4+i*extra/8)*lineBytes:]) >> (i * extra % 8)
		quad |= high & ((1<<extra - 1) * eachByte) << 4
	}
	return quad
}

// Column widens the weights of one column of a panel.
func (q *Quant) Column(dst []float32, panel []byte, column int) {
	var g weightGroup
	for group := range len(dst) / groupValues {
		q.unpack(&g, panel, column, group)
		for i, code := range g.codes {
			weight := float32(g.scales[2*i/groupValues] * float32(int(code)-q.offset))
			if q.minimum {
				weight += g.minimum
			}
			dst[group*groupValues+i] = weight
		}
	}
}
