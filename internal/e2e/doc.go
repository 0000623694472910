// Package e2e has tests only. They run routers and workers as real processes on
// loopback, and compare what a client sees with one aggregated worker's answer.
package e2e
