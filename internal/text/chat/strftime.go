package chat

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// strftimeNow replaces the library's function of that name, which reads the clock.
func strftimeNow(now time.Time) jinja.Value {
	return jinja.NewCallable("strftime_now", func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		if len(args) != 1 || !args[0].IsString() {
			return jinja.None(), errors.New("strftime_now takes one format string")
		}
		text, err := strftime(now.UTC(), args[0].AsString())
		return jinja.NewString(text), err
	})
}

var directive = regexp.MustCompile(`%-?.`)

// layouts is the Go layout for each directive, in the C locale.
var layouts = map[string]string{
	"a": "Mon", "A": "Monday", "b": "Jan", "B": "January", "c": "Mon Jan _2 15:04:05 2006",
	"d": "02", "D": "01/02/06", "e": "_2", "F": "2006-01-02", "H": "15", "I": "03", "j": "002",
	"m": "01", "M": "04", "p": "PM", "R": "15:04", "S": "05", "T": "15:04:05", "x": "01/02/06",
	"X": "15:04:05", "y": "06", "Y": "2006", "%": "%",
	"z": "", "Z": "", // transformers formats a time that has no zone
}

func strftime(t time.Time, format string) (text string, err error) {
	text = directive.ReplaceAllStringFunc(format, func(found string) string {
		letter, unpadded := strings.CutPrefix(found[1:], "-")
		layout, ok := layouts[letter]
		if !ok {
			err = fmt.Errorf("strftime_now: %s is not supported", found)
		}
		field := t.Format(layout)
		for unpadded && strings.Contains("deHIjmMSy", letter) && len(field) > 1 && (field[0] == '0' || field[0] == ' ') {
			field = field[1:]
		}
		return field
	})
	return text, err
}
