package rig

import (
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
)

// embedded is ackqtest's broker, inside the test process.
type embedded struct{ broker *ackqtest.Broker }

var _ interface {
	backend
	alarmer
	promptTimeouts
} = embedded{}

func startEmbedded(v ackqtest.Version) embedded {
	b := ackqtest.NewBroker()
	b.SetVersion(v)
	return embedded{b}
}

func (embedded) String() string { return "the embedded broker" }
func (e embedded) url() string  { return e.broker.URL }

func (e embedded) stop() error {
	e.broker.Close()
	return nil
}

func (e embedded) raiseAlarm() (func() error, error) {
	e.broker.BlockPublishers(true)
	return func() error {
		e.broker.BlockPublishers(false)
		return nil
	}, nil
}

func (embedded) channelTick() time.Duration { return 0 }

// Real skips the test on the embedded broker, for the reason given.
func (r *Rig) Real(t testing.TB, reason string) {
	t.Helper()
	if _, ok := r.backend.(embedded); ok {
		t.Skipf("%v will not do: %s", r.backend, reason)
	}
}
