package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	// maxFileBytes bounds a file, both as written and with its aliases expanded.
	maxFileBytes = 1 << 20
	// maxDepth also ends an alias that refers to itself.
	maxDepth = 64
)

// parse turns a file into a mapping. A file that cannot be parsed is reported
// and reads as empty.
func (d *decoder) parse(source string, data []byte) *value {
	root := d.parseValue(source, data)
	if root.kind == mapping {
		return root
	}
	if root.isSet() {
		d.invalid(root, `the file holds %s: write "key: value" lines, with a space after the colon`, root)
	}
	return &value{kind: mapping, source: source}
}

// parseValue reads YAML of any shape. What cannot be parsed is reported and
// reads as null.
func (d *decoder) parseValue(source string, data []byte) *value {
	empty := &value{source: source}
	if len(data) > maxFileBytes {
		d.invalid(empty, "the file is larger than the limit of 1 MiB: check that it is the right file")
		return empty
	}
	node, err := onlyDocument(data)
	if err != nil {
		d.reportSyntax(source, data, err)
		return empty
	}
	if node == nil {
		return empty
	}
	e := expander{decoder: d, source: source, bytesLeft: maxFileBytes}
	root := e.expand(node, "", 0)
	if e.bytesLeft < 0 {
		d.invalid(empty, "with its aliases expanded, the file passes the limit of 1 MiB or %d levels: use fewer aliases, and none inside its own anchor", maxDepth)
		return empty
	}
	return root
}

// onlyDocument returns the one document of data that is not empty, or nil.
func onlyDocument(data []byte) (*yaml.Node, error) {
	var found *yaml.Node
	documents := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return found, nil
		case err != nil:
			return nil, err
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case found != nil:
			return nil, &yaml.LoadError{Mark: yaml.Mark{Line: document.Line}, Message: `a second document starts here, and only one is read`}
		default:
			found = document.Content[0]
		}
	}
}

// slips are syntax errors that come from editors and pasting, and are hard to see.
var slips = []struct {
	pattern *regexp.Regexp
	text    string
}{
	{regexp.MustCompile(`(?m)^ *\t\s*[^\s#]`), "the line is indented with a tab: use spaces"},
	{regexp.MustCompile(`(?m)^[^#\n]*\x{A0}`), "the line has a non-breaking space: type it again with plain spaces"},
	{regexp.MustCompile("(?m)^```"), "the line is a Markdown code fence: remove it"},
}

func (d *decoder) reportSyntax(source string, data []byte, err error) {
	at, cause := &value{source: source}, err.Error()
	if syntax, ok := errors.AsType[*yaml.LoadError](err); ok {
		at.line, cause = syntax.Mark.Line, syntax.Message
		if syntax.ContextMsg != "" && syntax.ContextMark.Line != at.line {
			cause += fmt.Sprintf(", %s from line %d", syntax.ContextMsg, syntax.ContextMark.Line)
		}
	}
	// Its name is not shown, since that may be a key which starts with a star.
	if strings.HasPrefix(cause, "unknown anchor") {
		d.invalid(at, "bad YAML: a value that starts with * names an anchor, and there is no such anchor: put the value in quotes")
		return
	}
	// The parser may notice one of these only on a later line, and never names it.
	for _, slip := range slips {
		if found := slip.pattern.FindIndex(data); found != nil {
			if line := 1 + bytes.Count(data[:found[0]], []byte("\n")); line == at.line || line == at.line-1 {
				d.invalid(&value{source: source, line: line}, "bad YAML: %s", slip.text)
				return
			}
		}
	}
	d.invalid(at, `bad YAML (%s): write one UTF-8 document of "key: value" lines, indented with spaces, with its quotes and brackets closed`, cause)
}

// isNull also takes Python's None, which people write where they mean null.
func isNull(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && (n.ShortTag() == "!!null" || n.Style == 0 && strings.EqualFold(n.Value, "none"))
}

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
