package api

import "encoding/json/jsontext"

// FormatKind is the language in which a Format is written.
type FormatKind int

// The kinds of Format.
const (
	FreeText FormatKind = iota
	JSONSchemaFormat
	RegexFormat
	EBNFFormat
	StructuralTagFormat
)

// Format is a request's response_format. The zero value is free text.
type Format struct {
	Kind   FormatKind
	Field  string // what errors call Source
	Source string
}

// anyObject is the schema of json_object.
const anyObject = `{"type":"object"}`

// read checks the envelope. What is inside is checked when a worker compiles it.
func (format *Format) read(f field) error {
	if !f.IsObject() {
		return f.want("an object")
	}
	members := schema{"type": func(field) error { return nil }}
	needed := ""
	switch kind := f.get("type"); kind.Str {
	case "text":
	case "json_object":
		*format = Format{JSONSchemaFormat, f.name, anyObject}
	case "json":
		needed, members["schema"] = "schema", format.readJSON(JSONSchemaFormat)
	case "json_schema":
		needed, members["json_schema"] = "json_schema", format.readNamedSchema
	case "regex":
		needed, members["regex"] = "regex", format.readText(RegexFormat)
	case "ebnf":
		needed, members["ebnf"] = "ebnf", format.readText(EBNFFormat)
	case "structural_tag":
		needed, members["format"] = "format", format.readJSON(StructuralTagFormat)
	default:
		return kind.want("text, json_object, json_schema, json, regex, ebnf or structural_tag")
	}
	// Clients that dump a model of all the types send the others' members as null.
	for _, name := range []string{"schema", "json_schema", "regex", "ebnf", "format"} {
		if name != needed {
			members[name] = func(other field) error {
				return Invalid(other.name, "does not go with type %s: leave it out", f.get("type").Str)
			}
		}
	}
	if err := members.read(f); err != nil {
		return err
	}
	if needed != "" && format.Kind == FreeText {
		return Invalid(f.get(needed).name, "is missing, but type %s needs it", f.get("type").Str)
	}
	return nil
}

func (format *Format) readText(kind FormatKind) reader {
	return func(f field) error {
		format.Kind, format.Field = kind, f.name
		return text(&format.Source)(f)
	}
}

func (format *Format) readJSON(kind FormatKind) reader {
	return func(f field) error {
		*format = Format{kind, f.name, f.Raw}
		return rawObject(new(jsontext.Value))(f)
	}
}

// readNamedSchema reads OpenAI's wrapper, or as TensorRT-LLM does a bare schema. It is enforced whatever strict says.
func (format *Format) readNamedSchema(f field) error {
	if !f.Get("schema").Exists() && (!f.Get("name").Exists() || f.Get("type").Exists()) {
		return format.readJSON(JSONSchemaFormat)(f)
	}
	err := schema{
		"name": text(new(string)), "description": text(new(string)), "strict": boolean(new(bool)),
		"schema": format.readJSON(JSONSchemaFormat),
	}.read(f)
	if err == nil && format.Kind == FreeText {
		return f.get("schema").want("a JSON schema")
	}
	return err
}
