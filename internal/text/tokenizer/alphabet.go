package tokenizer

// Byte-level files spell each byte as a visible character: visible Latin-1 bytes as themselves,
// and the 68 others, in order, from U+0100 on. The spelling is undone at load, so encoding and
// decoding work on plain bytes.
var runeOfByte, byteOfRune = byteAlphabet()

func byteAlphabet() (runes [256]rune, bytes [256 + 68]int16) {
	for r := range bytes {
		bytes[r] = -1
	}
	next := rune(256)
	for b := range runes {
		runes[b] = rune(b)
		if b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			runes[b] = next
			next++
		}
		bytes[runes[b]] = int16(b)
	}
	return runes, bytes
}

// appendFromByteAlphabet appends the bytes that text spells, or nothing if it has a
// character from outside the alphabet.
func appendFromByteAlphabet(dst []byte, text string) (_ []byte, ok bool) {
	start := len(dst)
	for _, r := range text {
		if int(r) >= len(byteOfRune) || byteOfRune[r] < 0 {
			return dst[:start], false
		}
		dst = append(dst, byte(byteOfRune[r]))
	}
	return dst, true
}
