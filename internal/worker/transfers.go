package worker

import (
	"fmt"
	"log/slog"
	"net"

	"baton/internal/access"
	"baton/internal/config"
	"baton/internal/transfer"
	"baton/internal/transfer/backend"
)

// transferSettings loads the backend's library, if it has one. The caller closes the backend.
func transferSettings(cfg config.Worker, log *slog.Logger) (transfer.Settings, error) {
	guard, err := access.New(cfg.Access, log)
	if err != nil {
		return transfer.Settings{}, err
	}
	settings := transfer.Settings{
		Timeout: cfg.Transceiver.Timeout(), MaxTokensInBuffer: cfg.Transceiver.MaxTokensInBuffer, AuthKey: string(cfg.InternalRequestAuthKey),
	}
	settings.ServerTLS, settings.ClientTLS = guard.TransferTLS()
	settings.Backend, err = backend.Open(cfg.Transceiver.Backend)
	return settings, err
}

// listenForTransfers binds the transfer port on the interface that serves HTTP.
func listenForTransfers(cfg config.Worker, httpAddress *net.TCPAddr) (*net.TCPListener, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: httpAddress.IP, Zone: httpAddress.Zone, Port: cfg.Transceiver.Port})
	if err != nil {
		return nil, fmt.Errorf("listen for KV transfers (choose another cache_transceiver_config.port, or 0 for any): %w", err)
	}
	return listener, nil
}
