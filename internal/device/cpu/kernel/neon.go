package kernel

// The directive is not in sets_arm64.go, which "go generate" skips on other machines.
//go:generate go run -C _gen ./neon -out ../kernels_arm64.s -stubs ../kernels_arm64.go
