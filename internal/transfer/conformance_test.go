package transfer_test

import (
	"testing"

	"go.uber.org/goleak"

	"baton/internal/transfer"
	"baton/internal/transfer/transfertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTCPConforms(t *testing.T) {
	transfertest.Run(t, func(*testing.T) transfer.Backend { return transfer.Backend{} })
}
