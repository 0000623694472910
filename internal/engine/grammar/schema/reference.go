package schema

import (
	"cmp"
	"net/url"
	"strings"

	"baton/internal/engine/grammar/document"
)

// onlyReference says that a schema's other keywords have no meaning, as they have none beside $ref up to draft 7.
func (c *compiler) onlyReference(schema *document.Value) bool {
	draft := c.root.Get("$schema")
	return schema.Get("$ref") != nil && draft.IsString() && strings.Contains(draft.Text, "json-schema.org/draft-0")
}

var unescapePointer = strings.NewReplacer("~1", "/", "~0", "~")

// resolve finds the schema that a $ref names. Nothing is ever fetched.
func (c *compiler) resolve(reference *document.Value) clause {
	c.spend(16+len(reference.Text), reference)
	address, fragment, _ := strings.Cut(c.text(reference), "#")
	if unescaped, err := url.PathUnescape(fragment); err == nil {
		fragment = unescaped
	}
	resource := c.resourceOf(reference.Parent)
	if address != "" {
		resource = c.named(c.absolute(address))
	}
	target := c.within(resource, fragment)
	if target == nil && address == "" { // many older schemas give every part an id, and still mean the root
		target = c.within(c.root, fragment)
	}
	if target == nil {
		c.fail(reference.Errorf("%.100q is not in this schema: put what it names under $defs", reference.Text))
	}
	return clause{Value: target}
}

func (c *compiler) within(resource *document.Value, fragment string) *document.Value {
	if fragment != "" && fragment[0] != '/' {
		return c.named("#" + fragment)
	}
	for _, step := range strings.Split(fragment, "/")[1:] {
		resource = resource.Get(unescapePointer.Replace(step))
	}
	return resource
}

func idOf(schema *document.Value) string {
	if id := cmp.Or(schema.Get("$id"), schema.Get("id")); id.IsString() {
		return strings.TrimSuffix(id.Text, "#")
	}
	return ""
}

// resourceOf is the nearest schema that has an address of its own.
func (c *compiler) resourceOf(v *document.Value) *document.Value {
	for ; v != c.root; v = v.Parent {
		if id := idOf(v); id != "" && id[0] != '#' {
			break
		}
	}
	return v
}

// absolute reads an address as relative to the root's.
func (c *compiler) absolute(address string) string {
	c.spend(32+len(idOf(c.root)), nil)
	if base, err := url.Parse(idOf(c.root)); err == nil && address[0] != '#' {
		if full, err := base.Parse(address); err == nil {
			return full.String()
		}
	}
	return address
}

func (c *compiler) named(name string) *document.Value {
	if c.names == nil {
		c.names = map[string]*document.Value{}
		c.collectNames(c.root)
	}
	return c.names[name]
}

func (c *compiler) collectNames(v *document.Value) {
	for _, item := range v.Items {
		c.collectNames(item)
	}
	if id := idOf(v); id != "" && c.err == nil {
		c.names[c.absolute(id)] = v
	}
	if anchor := v.Get("$anchor"); anchor.IsString() {
		c.names["#"+anchor.Text] = v
	}
}
