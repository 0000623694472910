package config

import (
	"fmt"

	"go.yaml.in/yaml/v4"
)

// An expander copies YAML nodes into values, following aliases and merge keys
// until it has made too much.
type expander struct {
	*decoder
	source    string
	bytesLeft int
}

func (e *expander) expand(n *yaml.Node, path string, depth int) *value {
	v := &value{source: e.source, line: n.Line, path: path}
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	e.bytesLeft -= 1 + len(n.Value)
	if depth > maxDepth {
		e.bytesLeft = -1
	}
	switch {
	case e.bytesLeft < 0 || isNull(n):
	case n.Kind == yaml.ScalarNode:
		v.kind, v.text = scalar, n.Value
	case n.Kind == yaml.SequenceNode:
		v.kind = list
		for _, item := range n.Content {
			v.children = append(v.children, e.expand(item, path, depth+1))
		}
	case n.Kind == yaml.MappingNode:
		v.kind = mapping
		e.expandMapping(v, n.Content, depth+1)
	}
	return v
}

// expandMapping fills v. Its own keys beat merged ones, wherever "<<" stands.
func (e *expander) expandMapping(v *value, pairs []*yaml.Node, depth int) {
	var merged []*value
	seen := map[string]*value{}
	for i := 0; i+1 < len(pairs) && e.bytesLeft >= 0; i += 2 {
		if pairs[i].Value == "<<" && pairs[i].Style == 0 {
			merged = append(merged, e.mergedKeys(e.expand(pairs[i+1], v.path, depth))...)
			continue
		}
		key := e.expand(pairs[i], v.path, depth)
		if key.kind != scalar {
			e.invalid(key, "a key is %s: write a name before the colon", key)
			continue
		}
		child := e.expand(pairs[i+1], joinPath(v.path, key.text), depth)
		child.name, child.line = key.text, key.line
		if first := seen[child.name]; first != nil {
			e.invalid(child, "the key is already set on line %d: keep one of the two", first.line)
			continue
		}
		seen[child.name] = child
		v.children = append(v.children, child)
	}
	for _, child := range merged {
		if seen[child.name] == nil {
			seen[child.name] = child
			v.children = append(v.children, child)
		}
	}
}

// mergedKeys returns the keys that a "<<" brings in, the winning ones first.
func (e *expander) mergedKeys(v *value) []*value {
	sources := []*value{v}
	if v.kind == list {
		sources = v.children
	}
	var keys []*value
	for _, source := range sources {
		if source.kind != mapping {
			e.invalid(source, `"<<" cannot merge %s: give it a mapping or an alias of one`, source)
			continue
		}
		keys = append(keys, source.children...)
	}
	return keys
}

// joinPath extends a key path for messages, which stay short and on one line.
func joinPath(parent, name string) string {
	quoted := fmt.Sprintf("%q", shorten(name))
	name = quoted[1 : len(quoted)-1]
	if parent == "" {
		return name
	}
	return parent + "." + name
}
