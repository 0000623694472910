package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v4"
)

// Marshal writes options as a file that [LoadWorker] or [LoadDisagg] reads back
// to the same options. It holds the keys that differ from the defaults, secrets
// included.
func Marshal[T Worker | Disagg](options T) ([]byte, error) {
	var defaults any = DefaultWorker()
	if reflect.TypeFor[T]() == disaggType {
		defaults = DefaultDisagg()
	}
	data, err := yaml.Marshal(changes(reflect.ValueOf(options), reflect.ValueOf(defaults)))
	if err != nil {
		return nil, fmt.Errorf("write options as YAML: %w", err)
	}
	return data, nil
}

// changes returns a mapping of the keys in which a struct differs from base.
// With no base, it has every key.
func changes(v, base reflect.Value) *yaml.Node {
	out := &yaml.Node{Kind: yaml.MappingNode}
	for _, f := range fieldsOf(v.Type()) {
		var before reflect.Value
		if base.IsValid() {
			before = base.FieldByIndex(f.index)
		}
		if now := v.FieldByIndex(f.index); !before.IsValid() || !reflect.DeepEqual(now.Interface(), before.Interface()) {
			out.Content = append(out.Content, quoted(f.name), encode(now, before))
		}
	}
	if r, ok := v.Interface().(Router); ok && r.WeighsLoad && r.LoadWeight == DefaultRouter(r.Type).LoadWeight {
		out.Content = append(out.Content, quoted("load_weight"), encode(reflect.ValueOf(r.LoadWeight), reflect.Value{}))
	}
	if s, ok := v.Interface().(Servers); ok {
		out.Content = append(out.Content, changes(reflect.ValueOf(s.Worker), base.FieldByName("Worker")).Content...)
	}
	return out
}

func encode(v, base reflect.Value) *yaml.Node {
	switch v.Kind() {
	case reflect.Pointer:
		return encode(v.Elem(), reflect.Value{})
	case reflect.Struct:
		return changes(v, base)
	case reflect.Slice:
		out := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range v.Seq2() {
			out.Content = append(out.Content, encode(item, reflect.Value{}))
		}
		return out
	case reflect.Map:
		out, items := &yaml.Node{Kind: yaml.MappingNode}, map[string]reflect.Value{}
		for key, item := range v.Seq2() {
			items[fmt.Sprint(key)] = item
		}
		for _, name := range slices.Sorted(maps.Keys(items)) {
			out.Content = append(out.Content, quoted(name), encode(items[name], reflect.Value{}))
		}
		return out
	case reflect.String:
		return quoted(v.String())
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(v)}
}

// quoted keeps a name such as None from being read back as null.
func quoted(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: text}
}
