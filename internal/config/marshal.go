package config

import (
	"fmt"

	"go.yaml.in/yaml/v4"
)

// Marshal writes options as a file that loads back to the same options. Of a
// Disagg it writes what the router reads from a file: no worker options.
func Marshal[T Worker | Disagg](options T) ([]byte, error) {
	var root yaml.Node
	if err := root.Encode(options); err != nil {
		return nil, fmt.Errorf("write options as YAML: %w", err)
	}
	quoteStrings(&root)
	return yaml.Marshal(&root)
}

// quoteStrings keeps a name such as None from being read back as null.
func quoteStrings(n *yaml.Node) {
	if n.Kind == yaml.ScalarNode && (n.ShortTag() == "!!str" || n.Value == "<<") {
		n.Tag, n.Style = "!!str", yaml.DoubleQuotedStyle
	}
	for _, child := range n.Content {
		quoteStrings(child)
	}
}
