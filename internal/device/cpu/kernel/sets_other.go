//go:build !amd64 && !arm64

package kernel

func tunedSets() []*Set { return nil }
