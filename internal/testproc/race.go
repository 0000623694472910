//go:build race

package testproc

// raceEnabled makes the binary race-checked whenever its tests are.
const raceEnabled = true
