// Package document reads JSON into a tree that keeps the order of members and the
// digits of numbers, and in which every value can say where it is.
package document

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/rules"
)

const (
	maxNesting = 128
	valueCost  = 12 // in steps of a Budget
	quoteBytes = 60 // of a client's text that an error repeats
)

// Value is a JSON value.
type Value struct {
	Kind   jsontext.Kind
	Text   string   // of a string, or a number as it was written
	Items  []*Value // of an array or an object
	Name   string   // its key or index, or for the root the request's field
	Parent *Value

	byName map[string]*Value
}

// Parse reads one value. Errors call it field.
func Parse(budget *automaton.Budget, field, source string) (*Value, error) {
	decoder, root := jsontext.NewDecoder(strings.NewReader(source)), &Value{Name: field}
	err := root.read(budget, decoder)
	if err == nil {
		if _, err = decoder.ReadToken(); errors.Is(err, io.EOF) {
			return root, nil
		}
		err = errors.New("more follows the first value")
	}
	return nil, root.Errorf("cannot be read: %.200v", err)
}

func (v *Value) read(budget *automaton.Budget, decoder *jsontext.Decoder) error {
	token, err := decoder.ReadToken()
	switch v.Kind = token.Kind(); {
	case err != nil:
		return err
	case !budget.Spend(valueCost):
		return errors.New("it is too large")
	case decoder.StackDepth() > maxNesting:
		return fmt.Errorf("it is nested more than %d deep", maxNesting)
	case !v.IsObject() && !v.IsArray():
		v.Text = token.String()
		return nil
	}
	for kind := decoder.PeekKind(); kind != '}' && kind != ']'; kind = decoder.PeekKind() {
		item := &Value{Name: strconv.Itoa(len(v.Items)), Parent: v}
		if v.IsObject() {
			if token, err = decoder.ReadToken(); err != nil {
				return err
			}
			item.Name = token.String()
		}
		if err := item.read(budget, decoder); err != nil {
			return err
		}
		v.Items = append(v.Items, item)
	}
	_, err = decoder.ReadToken()
	return err
}

// IsObject says whether v is there, and an object.
func (v *Value) IsObject() bool { return v != nil && v.Kind == '{' }

// IsArray says whether v is there, and an array.
func (v *Value) IsArray() bool { return v != nil && v.Kind == '[' }

// IsString says whether v is there, and a string.
func (v *Value) IsString() bool { return v != nil && v.Kind == '"' }

// IsNumber says whether v is there, and a number.
func (v *Value) IsNumber() bool { return v != nil && v.Kind == '0' }

// IsBool says whether v is there, and true or false.
func (v *Value) IsBool() bool { return v != nil && (v.Kind == 't' || v.Kind == 'f') }

// IsTrue says whether v is there, and true.
func (v *Value) IsTrue() bool { return v != nil && v.Kind == 't' }

// Get is the item of that name or index, or nil.
func (v *Value) Get(name string) *Value {
	const fewItems = 8
	if v == nil {
		return nil
	}
	if len(v.Items) <= fewItems {
		for _, item := range v.Items {
			if item.Name == name {
				return item
			}
		}
		return nil
	}
	if v.byName == nil {
		v.byName = make(map[string]*Value, len(v.Items))
		for _, item := range v.Items {
			v.byName[item.Name] = item
		}
	}
	return v.byName[name]
}

// Path is where the value is in the request.
func (v *Value) Path() string {
	switch {
	case v.Parent == nil:
		return v.Name
	case v.Parent.IsArray():
		return v.Parent.Path() + "[" + v.Name + "]"
	}
	return fmt.Sprintf("%s.%.*s", v.Parent.Path(), quoteBytes, v.Name)
}

// Errorf is a fault in this value.
func (v *Value) Errorf(format string, args ...any) error {
	return rules.Errorf(v.Path(), format, args...)
}

// Want is the fault of being something else.
func (v *Value) Want(what string) error {
	found := fmt.Sprintf("%.*s", quoteBytes, v.Text)
	switch {
	case v.IsString():
		found = strconv.Quote(found)
	case v.IsObject():
		found = "an object"
	case v.IsArray():
		found = "a list"
	}
	return v.Errorf("is %s, but must be %s", found, what)
}

// Count reads a whole number from 0 up. One too large to reach is rules.Unbounded.
func (v *Value) Count() (int32, error) {
	n, err := strconv.ParseFloat(v.Text, 64)
	if count := min(n, rules.Unbounded); v.IsNumber() && err == nil && n >= 0 && count == float64(int32(count)) {
		return int32(count), nil
	}
	return 0, v.Want("a whole number, 0 or more")
}
