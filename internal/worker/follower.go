package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"baton/internal/config"
	"baton/internal/engine"
	"baton/internal/mpi"
	"baton/internal/ranks"
)

// RunChild is a rank that rank 0 has started. It returns when rank 0 stops or dies.
// A failure after the ranks have joined is rank 0's to report.
func RunChild(parent ranks.Meeting, cfg config.Worker, log *slog.Logger) error {
	_, err := follow(context.Background(), parent, cfg, true, log)
	return err
}

// followIfLaunched says whether a launcher has made this process a rank other than 0, and is that rank.
func followIfLaunched(ctx context.Context, cfg config.Worker, log *slog.Logger) (followed bool, err error) {
	if !launched(cfg) {
		return false, nil
	}
	comm, err := mpi.Worker(ctx)
	if err != nil || comm.Rank() == 0 {
		return false, err
	}
	verdict, err := follow(ctx, comm, cfg, false, log)
	return true, errors.Join(err, verdict)
}

// follow heeds ctx only until the ranks have joined. verdict is a failure that every rank has heard of.
func follow(ctx context.Context, meeting ranks.Meeting, cfg config.Worker, isChild bool, log *slog.Logger) (verdict, err error) {
	r, err := openRank(ctx, cfg, log)
	if err != nil {
		return nil, err
	}
	r.isChild = isChild
	if err = r.join(ctx, meeting); r.world == nil {
		return nil, errors.Join(err, r.close())
	}
	// A terminal or a launcher signals every rank, but rank 0 needs them all while it drains.
	signal.Ignore(os.Interrupt, syscall.SIGTERM)
	if err == nil {
		err = r.compute()
	}
	if verdict = r.fail(err); errors.Is(verdict, ranks.ErrStopped) {
		verdict = nil
	}
	return verdict, r.close()
}

func (r *rank) compute() error {
	listener, address, err := r.listenAsFollower()
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }() // perhaps for the second time
	fingerprint, err := r.readFiles(context.Background())
	if err != nil {
		return err
	}
	options, err := r.engineOptions(fingerprint)
	if err != nil {
		return err
	}
	return engine.Follow(r.model, options, listener, address)
}

// listenAsFollower binds the rank's transfer port: on the worker's host address
// beside rank 0, and on another host on the interface that leads to rank 0.
func (r *rank) listenAsFollower() (_ net.Listener, address string, err error) {
	cfg, host := r.cfg, ""
	if cfg.Transceiver.Port > 0 {
		cfg.Transceiver.Port += r.world.Rank()
	}
	at := &net.TCPAddr{IP: r.world.Address()}
	if at.IP != nil {
		host = at.IP.String()
	} else if at, err = net.ResolveTCPAddr("tcp", net.JoinHostPort(cfg.Host, "0")); err != nil {
		return nil, "", fmt.Errorf("listen for KV transfers: %w", err)
	}
	listener, err := listenForTransfers(cfg, at)
	if err != nil {
		return nil, "", err
	}
	return listener, net.JoinHostPort(host, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)), nil
}
