package kernel

import "encoding/binary"

// storedGroup is one group of a GGUF block, with its codes in order.
type storedGroup struct {
	scale, minimum uint16 // the block's, as float16
	factors        [2]byte
	quads          [groupQuads]uint32
}

func halfAt(block []byte, at int) uint16 { return binary.LittleEndian.Uint16(block[at:]) }

func wordAt(block []byte, at int) uint32 { return binary.LittleEndian.Uint32(block[at:]) }

// addBits takes a field of each of 32 bytes, and sets it in the codes from bit to up.
func (g *storedGroup) addBits(bytes []byte, from, width, to int) {
	for i := range g.quads {
		g.quads[i] |= wordAt(bytes, 4*i) >> from & ((1<<width - 1) * eachByte) << to
	}
}

// setNibbles reads 16 bytes that hold the group's second half above its first,
// and gives code i bit i of fifthBits.
func (g *storedGroup) setNibbles(bytes []byte, fifthBits uint32) {
	const bitToByte = 1 | 1<<7 | 1<<14 | 1<<21 // multiplying by it moves bit i to bit 8i
	for i := range g.quads {
		low := wordAt(bytes, i%4*4) >> (i / 4 * 4) & (15 * eachByte)
		g.quads[i] = low | (fifthBits>>(4*i)&15)*bitToByte&eachByte<<4
	}
}

func decodeQ8_0(block []byte, _ int) (g storedGroup) {
	g.scale = halfAt(block, 0)
	g.addBits(block[2:], 0, 8, 0)
	return g
}

func decodeQ4_0(block []byte, _ int) (g storedGroup) {
	g.scale = halfAt(block, 0)
	g.setNibbles(block[2:], 0)
	return g
}

func decodeQ5_0(block []byte, _ int) (g storedGroup) {
	g.scale = halfAt(block, 0)
	g.setNibbles(block[6:], wordAt(block, 2))
	return g
}

func decodeQ5_1(block []byte, _ int) (g storedGroup) {
	g.scale, g.minimum = halfAt(block, 0), halfAt(block, 2)
	g.setNibbles(block[8:], wordAt(block, 4))
	return g
}

// decodeFactors reads the 16 bytes that open a block of Q4_K or Q5_K. Those
// subtract their minimum, so its sign is turned.
func decodeFactors(block []byte, group int) (g storedGroup) {
	g.scale, g.minimum = halfAt(block, 0), halfAt(block, 2)^0x8000
	if six := block[4:16]; group < 4 {
		g.factors = [2]byte{six[group] & 63, six[group+4] & 63}
	} else {
		g.factors = [2]byte{six[group+4]&15 | six[group-4]>>6<<4, six[group+4]>>4 | six[group]>>6<<4}
	}
	return g
}

func decodeQ4_K(block []byte, group int) storedGroup {
	g := decodeFactors(block, group)
	g.addBits(block[16+group/2*32:], group%2*4, 4, 0)
	return g
}

func decodeQ5_K(block []byte, group int) storedGroup {
	g := decodeFactors(block, group)
	g.addBits(block[48+group/2*32:], group%2*4, 4, 0)
	g.addBits(block[16:], group, 1, 4)
	return g
}

func decodeQ6_K(block []byte, group int) (g storedGroup) {
	g.scale, g.factors = halfAt(block, 208), [2]byte(block[192+2*group:])
	g.addBits(block[group/4*64+group%2*32:], group%4/2*4, 4, 0)
	g.addBits(block[128+group/4*32:], group%4*2, 2, 4)
	return g
}
