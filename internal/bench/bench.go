// Package bench puts load on an OpenAI-compatible server, and measures what its clients would see.
// It leaves starting servers to package launch, and drawing results to package report.
package bench
