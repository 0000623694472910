package model

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"
)

// decodeJSON reads a checkpoint's JSON file as Python would, and words errors
// for someone who has the file open.
func decodeJSON(data []byte, into any) error {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	err := json.Unmarshal(data, into, jsontext.AllowDuplicateNames(true))
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
		if wrong.JSONPointer == "" {
			return errors.New("the file must hold one JSON object")
		}
		key := strings.ReplaceAll(string(wrong.JSONPointer[1:]), "/", ".")
		return fmt.Errorf("%s has a value of the wrong type: it must be %s", key, describe(wrong))
	}
	if err != nil {
		return fmt.Errorf("not valid JSON (%w): restore the file or download it again", err)
	}
	return nil
}

func describe(wrong *json.SemanticError) string {
	if wrong.GoType != nil {
		switch wrong.GoType.Kind().String() {
		case "int", "int32":
			return "a whole number"
		case "float64":
			return "a number"
		case "bool":
			return "true or false"
		case "string":
			return "a string"
		case "slice":
			return "a list"
		}
	}
	return "an object"
}

// tokenList is a token id or a list of them.
type tokenList []int32

func (l *tokenList) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() != '0' {
		return json.UnmarshalDecode(decoder, (*[]int32)(l))
	}
	*l = make(tokenList, 1)
	return json.UnmarshalDecode(decoder, &(*l)[0])
}

// truth is true or false, or a number that stands for one, as in Python.
type truth bool

func (t *truth) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() != '0' {
		return json.UnmarshalDecode(decoder, (*bool)(t))
	}
	var number float64
	err := json.UnmarshalDecode(decoder, &number)
	*t = number != 0
	return err
}
