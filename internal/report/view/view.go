// Package view turns records of requests into what people read: stage names and colours,
// percentiles, the sentence on the largest stage, and the HTML that the report and the live page
// share. It leaves reading records, and whole pages, to packages report and ui.
package view

import (
	_ "embed"
	"html/template"
)

// CSS styles both pages, in light and dark.
//
//go:embed style.css
var CSS string

//go:embed parts.html
var parts string

// Parse returns a page's templates together with the shared ones. It panics if text is not a template.
func Parse(text string) *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"css":      func() template.CSS { return template.CSS(CSS) },
		"duration": Duration,
		"bytes":    Bytes,
		"share":    Share,
		"percent":  percent,
	}).Parse(parts + text))
}
