package config

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

// An Override is a value from the command line. It replaces the file's value
// before anything is checked, and then passes the same checks.
type Override struct {
	// Flag is how messages name it, such as "--max_batch_size".
	Flag string
	// Key is a dotted path, such as "kv_cache_config.max_tokens".
	Key   string
	Value string
	// IsYAML lets Value be a list, a mapping or null, and not only plain text.
	IsYAML bool
}

// ParseSet reads the argument of --set, which is PATH=YAML_VALUE.
func ParseSet(argument string) (Override, error) {
	path, text, ok := strings.Cut(argument, "=")
	if names := strings.Split(path, "."); !ok || slices.Contains(names, "") || len(names) > maxDepth {
		return Override{}, errors.New("want PATH=VALUE, such as kv_cache_config.max_tokens=4096")
	}
	return Override{Flag: "--set " + joinPath("", path), Key: path, Value: text, IsYAML: true}, nil
}

// override returns a copy of root with o's value at prefix + o.Key.
func (d *decoder) override(root *value, prefix string, o Override) *value {
	leaf := &value{kind: scalar, text: o.Value, source: o.Flag}
	if o.IsYAML {
		leaf = d.parseValue(o.Flag, []byte(o.Value))
		leaf.forgetLines()
	}
	if name := secretIn(o.Key, leaf); name != "" {
		d.invalid(leaf, "every user of this machine can read a command line: put %s in the file, or in $%s", name, secretVariables[name])
		return root
	}
	path := prefix + cmp.Or(synonyms[o.Key], o.Key)
	changed := root.with(path, *leaf)
	if changed.at(path) == nil {
		d.invalid(leaf, "a key on the way to it is set, and not to a mapping: correct that key, or the path")
	}
	return changed
}

// secretVariables has the keys that are secret, and the variable that sets each.
var secretVariables = map[string]string{"api_keys": apiKeysVariable, "internal_request_auth_key": internalKeyVariable, "password": passwordVariable}

// secretIn names a secret that v, the value at path, has, or returns "".
func secretIn(path string, v *value) string {
	if name := path[strings.LastIndex(path, ".")+1:]; secretVariables[name] != "" && v.isSet() {
		return name
	}
	for _, child := range v.children {
		if name := secretIn(child.name, child); name != "" {
			return name
		}
	}
	return ""
}

// overrideDisagg gives o to the router, to both sections, or to all that have its key.
func (d *decoder) overrideDisagg(root *value, o Override) *value {
	name, _, _ := strings.Cut(o.Key, ".")
	isRouters := knows(disaggType, name)
	if isRouters {
		root = d.override(root, "", o)
	}
	if !isRouters || d.startsWorkers && knows(workerType, name) && name != "port" {
		for _, section := range sectionNames {
			root = d.override(root, section+".", o)
		}
	}
	return root
}

// forgetLines keeps messages about a flag from naming a line.
func (v *value) forgetLines() {
	v.line = 0
	for _, child := range v.children {
		child.forgetLines()
	}
}
