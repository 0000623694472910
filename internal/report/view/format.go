package view

import (
	"fmt"
	"strconv"
)

// Duration writes milliseconds to about three digits, with the unit.
func Duration(ms float64) string {
	if ms >= 999.5 {
		return threeDigits(ms/1000) + " s"
	}
	return threeDigits(ms) + " ms"
}

// Bytes writes a size to about three digits, with the unit.
func Bytes(n int64) string {
	size, unit := float64(n), ""
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if size < 1024 {
			break
		}
		size, unit = size/1024, larger
	}
	if unit == "" {
		return fmt.Sprintf("%d B", n)
	}
	return threeDigits(size) + " " + unit
}

// Share writes a fraction as a percentage, and never shows a small part as none.
func Share(fraction float64) string {
	if fraction > 0 && fraction < 0.01 {
		return "<1%"
	}
	return fmt.Sprintf("%.0f%%", 100*fraction)
}

func threeDigits(x float64) string {
	decimals := 2
	if x >= 99.95 || x == 0 {
		decimals = 0
	} else if x >= 9.995 {
		decimals = 1
	}
	return strconv.FormatFloat(x, 'f', decimals, 64)
}

// percent is an SVG length. Charts are laid out in fractions, so they fit any width and their text keeps its size.
func percent(fraction float64) string { return fmt.Sprintf("%.3f%%", 100*fraction) }

// Fraction is part over whole, at most 1, and 0 if the whole is.
func Fraction(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return min(part/whole, 1)
}
