//go:build !amd64

package kernel

func tunedSets() []*Set { return nil }
