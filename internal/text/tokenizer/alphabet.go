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

// fromByteAlphabet returns the bytes that text spells, or text itself and false if it has a
// character from outside the alphabet.
func fromByteAlphabet(text string) (string, bool) {
	bytes := make([]byte, 0, 64)
	for _, r := range text {
		if int(r) >= len(byteOfRune) || byteOfRune[r] < 0 {
			return text, false
		}
		bytes = append(bytes, byte(byteOfRune[r]))
	}
	return string(bytes), true
}
