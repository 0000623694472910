// Package backend turns the value of cache_transceiver_config.backend into what
// carries KV. It never puts another transport in the place of the one named.
package backend

import (
	"fmt"

	"baton/internal/config"
	"baton/internal/transfer"
	"baton/internal/transfer/shm"
)

// Open loads and starts the backend named. The caller closes it.
func Open(name string) (transfer.Backend, error) {
	switch name {
	case config.BackendDefault, "":
		return transfer.Backend{Transport: shm.New(), OrTCP: true}, nil
	case config.BackendTCP:
		return transfer.Backend{}, nil
	}
	transport, err := openLibrary(name)
	if err != nil {
		return transfer.Backend{}, fmt.Errorf("cache_transceiver_config.backend %s: %w", name, err)
	}
	return transfer.Backend{Transport: transport}, nil
}
