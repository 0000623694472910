// Package grammar says which tokens may come next in a structured output.
package grammar

// Grammar is a compiled Expr.
type Grammar struct{}
