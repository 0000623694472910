package chat

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
)

// maxWeight bounds the structure of an input, which is more than a prompt of a million tokens has.
// A value of two bytes takes hundreds once parsed, and tojson indents it by its depth.
const maxWeight = 1 << 21

func checkWeight(in Input) error {
	total := 0
	for _, field := range []struct {
		name string
		raw  jsontext.Value
	}{{"messages", in.Messages}, {"tools", in.Tools}, {"documents", in.Documents}, {"chat_template_kwargs", in.Kwargs}} {
		if total += weigh(field.raw, true); total > maxWeight {
			return fmt.Errorf("%s has too many JSON values for a prompt (their depths may add up to %d): send fewer, or nest them less", field.name, maxWeight)
		}
	}
	return nil
}

// weigh adds up the depths of the tokens of raw, as far as it is valid and until the sum is
// too large. The arguments of a tool call are JSON inside a string, and are parsed too.
func weigh(raw []byte, withArguments bool) (weight int) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(raw))
	for isArguments := false; weight <= maxWeight; {
		token, err := decoder.ReadToken()
		if err != nil {
			break
		}
		weight += decoder.StackDepth()
		text := ""
		if withArguments && token.Kind() == '"' {
			text = token.String()
		}
		if isArguments && text != "" {
			weight += weigh([]byte(text), false)
		}
		isArguments = text == "arguments"
	}
	return weight
}
