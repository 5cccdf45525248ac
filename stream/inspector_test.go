package stream

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/streamproto"
)

// A service waits at its start for as long as an error is an outage.
func TestOnlyAFailureThatMayEndIsAnOutage(t *testing.T) {
	for err, want := range map[error]bool{
		io.EOF:                   true,
		streamproto.ErrNoReplica: true,
		streamproto.ErrAccess:    false,
		chunks.ErrClosed:         false,
		&tls.CertificateVerificationError{Err: errors.New("unknown authority")}: false,
	} {
		if got := errors.Is(markOutage(t.Context(), fmt.Errorf("node: %w", err)), broker.ErrUnavailable); got != want {
			t.Errorf("%v is an outage: %v", err, got)
		}
	}
}
