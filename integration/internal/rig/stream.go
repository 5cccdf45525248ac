package rig

import (
	"os"
	"testing"
)

// A streamServer speaks RabbitMQ's stream protocol.
type streamServer interface{ streamURL() string }

// StreamURL returns the broker's URL for the stream protocol, with credentials
// that may do anything. It stays the same across Kill and Start.
func (r *Rig) StreamURL(t testing.TB) string {
	t.Helper()
	what := "speak the stream protocol"
	switch r.backend.(type) {
	case external, controlled:
		if url := os.Getenv("ACKQ_TEST_STREAM_URL"); url != "" {
			return url
		}
		what += " without ACKQ_TEST_STREAM_URL"
	}
	return need[streamServer](t, r, what).streamURL()
}
