package rig

import (
	"crypto/tls"
	"testing"
	"time"
)

type tlsServer interface{ tls() (TLS, error) }

// These brokers have timers short enough for a test to wait for.
type (
	fastTimeouts    interface{ channelTick() time.Duration }
	fastDeadLetters interface{ deadLetterRetry() time.Duration }
)

// TLS describes a listener that requires a client certificate.
type TLS struct {
	// URL is an amqps URL that logs in with a password.
	URL string
	// ExternalURL has no credentials and asks for the EXTERNAL mechanism.
	ExternalURL string
	// StreamURL is the rabbitmq-stream+tls URL of the stream plugin, with a password.
	StreamURL string
	// User is who EXTERNAL logs in as. It may do anything in URL's vhost.
	User string
	// Config trusts the server and holds the client certificate. It is the caller's to change.
	Config *tls.Config
}

// TLS returns the broker's TLS listener.
func (r *Rig) TLS(t testing.TB) TLS {
	t.Helper()
	listener, err := need[tlsServer](t, r, "offer TLS with client certificates").tls()
	must(t, "set up TLS", err)
	return listener
}

// ChannelTick returns how often the broker checks for consumer timeouts, and so
// how late an x-consumer-timeout can fire. It is under a second.
func (r *Rig) ChannelTick(t testing.TB) time.Duration {
	t.Helper()
	return need[fastTimeouts](t, r, "promise prompt consumer timeouts").channelTick()
}

// DeadLetterRetry returns how long at-least-once dead-lettering waits before it
// tries a missing or full target again. It is a few seconds.
func (r *Rig) DeadLetterRetry(t testing.TB) time.Duration {
	t.Helper()
	return need[fastDeadLetters](t, r, "promise prompt dead-letter retries").deadLetterRetry()
}
