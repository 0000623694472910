package backend

import (
	"context"
	"errors"
	"fmt"

	"baton/internal/config"
	"baton/internal/mpi"
	"baton/internal/transfer"
	mpitransport "baton/internal/transfer/mpi"
	"baton/internal/transfer/nixl"
	"baton/internal/transfer/ucx"
)

// openLibrary returns a transport that rests on a C library.
func openLibrary(name string) (transfer.Transport, error) {
	switch name {
	case config.BackendUCX:
		return ucx.New()
	case config.BackendNIXL:
		return nixl.New()
	case config.BackendMPI:
		if err := mpi.Find(); err != nil {
			return nil, err
		}
		if mpi.LaunchedSize() == 0 {
			return nil, errors.New("MPI joins only workers that one launcher started: run mpirun -n N baton disaggregated_mpi_worker -c FILE, or baton up -c FILE, or choose the backend DEFAULT")
		}
		return mpitransport.New(context.Background())
	}
	return nil, fmt.Errorf("%s is not built yet: choose DEFAULT, TCP, UCX, NIXL or MPI", name)
}
