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
