//go:build integration

package backend

import (
	"testing"

	"baton/internal/config"
	"baton/internal/transfer"
	"baton/internal/transfer/mpi"
	"baton/internal/transfer/transfertest"
)

func TestLibrariesConform(t *testing.T) {
	for _, name := range libraries {
		t.Run(name, func(t *testing.T) {
			transfertest.Run(t, func(t *testing.T) transfer.Backend {
				opened, err := openHere(t, name)
				if err != nil {
					t.Fatal(err)
				}
				t.Cleanup(func() {
					if err := opened.Close(); err != nil {
						t.Error(err)
					}
				})
				return opened
			})
		})
	}
}

// openHere is Open, but lets this process be an MPI job of one rank.
func openHere(t *testing.T, name string) (transfer.Backend, error) {
	if name != config.BackendMPI {
		return Open(name)
	}
	transport, err := mpi.New(t.Context())
	return transfer.Backend{Transport: transport}, err
}
