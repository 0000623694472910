package transfer_test

import (
	"bytes"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"baton/internal/device"
	"baton/internal/transfer"
	"baton/internal/transfer/shm"
	"baton/internal/transfer/transfertest"
)

// The KV is that of 2,048 tokens of SmolLM2-135M, or 47 MB.
var benchLayout = device.CacheLayout{Layers: 30, Heads: 3, HeadSize: 64, TokensPerBlock: 32}

const (
	benchTokens    = 2048
	barePieceBytes = 256 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// BenchmarkSharedMemory compares whole hand-overs, from cache to cache, with one loop that sums and copies.
func BenchmarkSharedMemory(b *testing.B) {
	if shm.New() == nil {
		b.Fatal("this system has no shared-memory transport")
	}
	compare(b, transfer.Backend{Transport: shm.New()}, func(dst, src []byte) {
		for piece := range slices.Chunk(src, barePieceBytes) {
			crc32.Checksum(piece, castagnoli)
			dst = dst[copy(dst, piece):]
		}
	})
}

// BenchmarkTCP compares them with a copy through a loopback socket, summed at both ends.
func BenchmarkTCP(b *testing.B) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	out := must(net.Dial("tcp", listener.Addr().String()))
	in := must(listener.Accept())
	b.Cleanup(func() { _, _, _ = listener.Close(), out.Close(), in.Close() })
	compare(b, transfer.Backend{}, func(dst, src []byte) {
		go func() {
			for piece := range slices.Chunk(src, barePieceBytes) {
				crc32.Checksum(piece, castagnoli)
				must(out.Write(piece))
			}
		}()
		for piece := range slices.Chunk(dst, barePieceBytes) {
			must(io.ReadFull(in, piece))
			crc32.Checksum(piece, castagnoli)
		}
	})
}

// compare takes turns, and reports medians.
func compare(b *testing.B, backend transfer.Backend, bare func(dst, src []byte)) {
	side := transfertest.Setup{Settings: transfer.Settings{Backend: backend}, Identity: transfer.Identity{Layout: benchLayout}, Tokens: benchTokens}
	from, to, all := side.Start(b), side.Start(b), transfer.Range{To: benchTokens}
	from.Fill(1, all)
	size := int(from.Bytes(benchTokens))
	src, dst := bytes.Repeat([]byte{1}, size), bytes.Repeat([]byte{2}, size)
	speed := func(move func()) float64 {
		began := time.Now()
		move()
		return float64(size) / 1e9 / time.Since(began).Seconds()
	}
	var ours, bares, shares []float64
	for b.Loop() {
		own := speed(func() {
			if _, _, err := to.Fetch(b.Context(), from.Hold(benchTokens).Handle, 0); err != nil {
				b.Fatal(err)
			}
		})
		plain := speed(func() { bare(dst, src) })
		ours, bares, shares = append(ours, own), append(bares, plain), append(shares, 100*own/plain)
	}
	to.Expect(1, all)
	for unit, values := range map[string][]float64{"GB/s": ours, "bare-GB/s": bares, "%-of-bare": shares} {
		b.ReportMetric(slices.Sorted(slices.Values(values))[len(values)/2], unit)
	}
	b.ReportMetric(0, "ns/op")
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
