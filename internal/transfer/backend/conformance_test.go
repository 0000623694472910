//go:build integration

package backend

import (
	"sync"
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

// watchedTransport notes where its regions lie.
type watchedTransport struct {
	transfer.Transport
	regions *sync.Map
}

func (w watchedTransport) Open(end transfer.End, size int) (transfer.Channel, error) {
	channel, err := w.Transport.Open(end, size)
	if err == nil {
		w.regions.Store(&channel.Region()[0], nil)
	}
	return channel, err
}

// A region is never unmapped, so one that is not used again is lost for good.
func TestConnectionsThatComeAndGoTakeNoNewAddresses(t *testing.T) {
	const rounds = 20
	for _, name := range libraries {
		t.Run(name, func(t *testing.T) {
			regions, count, all := new(sync.Map), 0, transfer.Range{To: 50}
			side := func() transfertest.Setup {
				return transfertest.Setup{Settings: transfer.Settings{Backend: transfer.Backend{Transport: watchedTransport{openHere(t, name).Transport, regions}}}}
			}
			context, generation := side(), side()
			for seed := range uint64(rounds) {
				from, to := context.Start(t), generation.Start(t)
				from.Fill(seed, all)
				if _, _, err := to.Fetch(t.Context(), from.Hold(all.To).Handle, 0); err != nil {
					t.Fatal(err)
				}
				to.Expect(seed, all)
				to.Stop()
				from.Stop()
			}
			for range regions.Range {
				count++
			}
			if count >= rounds {
				t.Errorf("%d connections took %d regions", rounds, count)
			}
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
