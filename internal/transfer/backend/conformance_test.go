//go:build integration

package backend

import (
	"testing"

	"baton/internal/config"
	"baton/internal/device"
	"baton/internal/transfer"
	"baton/internal/transfer/mpi"
	"baton/internal/transfer/transfertest"
)

func TestLibrariesConform(t *testing.T) {
	for _, name := range libraries {
		t.Run(name, func(t *testing.T) {
			transfertest.Run(t, func(t *testing.T) transfer.Backend { return openHere(t, name) })
		})
	}
}

// openHere is Open, but lets this process be an MPI job of one rank.
func openHere(tb testing.TB, name string) (opened transfer.Backend) {
	tb.Helper()
	var err error
	if name == config.BackendMPI {
		opened.Transport, err = mpi.New(tb.Context())
	} else {
		opened, err = Open(name)
	}
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := opened.Close(); err != nil {
			tb.Error(err)
		}
	})
	return opened
}

// BenchmarkBackends hands over the 47 MB of 2,048 tokens of SmolLM2-135M, from cache to cache within one process.
func BenchmarkBackends(b *testing.B) {
	const tokens = 2048
	layout := device.CacheLayout{Layers: 30, Heads: 3, HeadSize: 64, TokensPerBlock: 32}
	for _, name := range append([]string{config.BackendDefault, config.BackendTCP}, libraries...) {
		b.Run(name, func(b *testing.B) {
			side := func() transfertest.Setup {
				return transfertest.Setup{Settings: transfer.Settings{Backend: openHere(b, name)}, Identity: transfer.Identity{Layout: layout}, Tokens: tokens}
			}
			from, to, all := side().Start(b), side().Start(b), transfer.Range{To: tokens}
			from.Fill(1, all)
			b.SetBytes(from.Bytes(tokens))
			for b.Loop() {
				if _, _, err := to.Fetch(b.Context(), from.Hold(tokens).Handle, 0); err != nil {
					b.Fatal(err)
				}
			}
			to.Expect(1, all)
		})
	}
}
