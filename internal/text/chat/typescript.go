package chat

import (
	"cmp"
	"encoding/json/jsontext"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// declareFunctions lists tools as harmony does, in something like TypeScript. Its oddities are
// what gpt-oss was trained on, and so are kept.
func declareFunctions(tools gjson.Result) string {
	var text strings.Builder
	text.WriteString("# Tools\n\n## functions\n\nnamespace functions {\n\n")
	for _, entry := range tools.ForEach {
		function, parameter := entry.Get("function"), ""
		for line := range strings.Lines(function.Get("description").Str) {
			text.WriteString(comment("", strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")))
		}
		if schema := function.Get("parameters"); schema.IsObject() {
			parameter = "_: " + typeOf(schema, "")
		}
		text.WriteString("type " + function.Get("name").Str + " = (" + parameter + ") => any;\n\n")
	}
	return text.String() + "} // namespace functions"
}

func comment(indent, text string) string { return indent + "// " + text + "\n" }

// commentOn is a comment with a schema's title or description, if it has one.
func commentOn(indent string, text gjson.Result) string {
	if text.Type != gjson.String {
		return ""
	}
	return comment(indent, text.Str)
}

// stringsOf is the strings of a list, each between two quotes.
func stringsOf(list gjson.Result, quote string) (texts []string) {
	if list.IsArray() {
		for _, item := range list.ForEach {
			if item.Type == gjson.String {
				texts = append(texts, quote+item.Str+quote)
			}
		}
	}
	return texts
}

func typeOf(schema gjson.Result, indent string) string {
	if variants := schema.Get("oneOf"); variants.IsArray() {
		var text strings.Builder
		for _, variant := range variants.ForEach {
			text.WriteString("\n" + variantOf(variant, indent, true, defaultOf(variant, true)))
		}
		return text.String()
	}
	if names := stringsOf(schema.Get("type"), ""); names != nil {
		for i, name := range names {
			if name == "integer" {
				names[i] = "number"
			}
		}
		return strings.Join(names, " | ")
	}
	switch name := schema.Get("type").Str; name {
	case "object":
		return objectOf(schema, indent)
	case "array":
		if items := schema.Get("items"); items.Exists() {
			return typeOf(items, indent) + "[]"
		}
		return "Array<any>"
	case "string":
		return cmp.Or(strings.Join(stringsOf(schema.Get("enum"), `"`), " | "), name)
	case "number", "integer":
		return "number"
	case "boolean":
		return name
	}
	return "any"
}

func nullableTypeOf(schema gjson.Result, indent string) string {
	text := typeOf(schema, indent)
	if schema.Get("nullable").Type == gjson.True && !strings.Contains(text, "null") {
		text += " | null"
	}
	return text
}

// defaultOf is the note on a schema's default, if it has one. That of an enum has quotes only if asJSON.
func defaultOf(schema gjson.Result, asJSON bool) string {
	value := schema.Get("default")
	switch isEnum := schema.Get("enum.#").Int() > 0; {
	case !value.Exists():
		return ""
	case value.Type == gjson.String && !isEnum:
		return `default: "` + value.Str + `"`
	case value.Type == gjson.String && !asJSON:
		return "default: " + value.Str
	}
	compact := jsontext.Value(value.Raw)
	_ = compact.Format(jsontext.PreserveRawStrings(false)) // the request was checked
	return "default: " + string(compact)
}

// variantOf is one line of a oneOf.
func variantOf(variant gjson.Result, indent string, described bool, note string) string {
	var notes []string
	if description := variant.Get("description"); described && description.Type == gjson.String {
		notes = append(notes, description.Str)
	}
	if note != "" {
		notes = append(notes, note)
	}
	line := indent + " | " + nullableTypeOf(variant, indent+"   ")
	if notes != nil {
		line += " // " + strings.Join(notes, " ")
	}
	return line
}

func objectOf(schema gjson.Result, indent string) string {
	var text strings.Builder
	text.WriteString(commentOn(indent, schema.Get("description")) + "{\n")
	required := stringsOf(schema.Get("required"), "")
	slices.Sort(required)
	if properties := schema.Get("properties"); properties.IsObject() {
		for name, property := range properties.ForEach {
			label := indent + name.Str + "?:"
			if _, found := slices.BinarySearch(required, name.Str); found {
				label = indent + name.Str + ":"
			}
			text.WriteString(commentsAbove(property, indent) + propertyOf(property, label, indent))
		}
	}
	return text.String() + indent + "}"
}

func commentsAbove(property gjson.Result, indent string) string {
	var text strings.Builder
	if title := commentOn(indent, property.Get("title")); title != "" {
		text.WriteString(title + indent + "//\n")
	}
	if !property.Get("oneOf").Exists() {
		text.WriteString(commentOn(indent, property.Get("description")))
	}
	if property.Get("examples.#").Int() > 0 {
		text.WriteString(comment(indent, "Examples:"))
		for _, example := range stringsOf(property.Get("examples"), `"`) {
			text.WriteString(comment(indent, "- "+example))
		}
	}
	return text.String()
}

func propertyOf(property gjson.Result, label, indent string) string {
	note, variants := defaultOf(property, false), property.Get("oneOf")
	if !variants.IsArray() {
		line := label + " " + nullableTypeOf(property, indent+"    ") + ","
		if note != "" && !variants.Exists() {
			line += " // " + note
		}
		return line + "\n"
	}
	description := property.Get("description")
	repeats := func(variant gjson.Result) bool {
		own := variant.Get("description")
		return description.Type == gjson.String && own.Type == gjson.String && own.Str == description.Str
	}
	var text strings.Builder
	if !repeats(variants.Get("0")) {
		text.WriteString(commentOn(indent, description))
	}
	describedAbove := text.Len() > 0
	if note != "" {
		text.WriteString(comment(indent, note))
	}
	text.WriteString(label + "\n")
	for i, variant := range variants.Array() {
		text.WriteString(variantOf(variant, indent, !repeats(variant) && (i > 0 || !describedAbove), defaultOf(variant, false)) + "\n")
	}
	return text.String() + indent + ",\n"
}
