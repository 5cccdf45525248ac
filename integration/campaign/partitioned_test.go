package main

import (
	"context"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/internal/proxy"
)

// TestMain lets the test binary serve as the campaign's processes.
func TestMain(m *testing.M) {
	if os.Getenv(roleEnv) != "" {
		main()
		return
	}
	m.Run()
}

func TestRetriesThatAreOvertakenFailTheCheckOfOrder(t *testing.T) {
	args := os.Args // the processes get these
	defer func() { os.Args = args }()
	for _, flag := range []string{"-unordered=false", "-unordered"} {
		os.Args = []string{args[0], "-workload=partitioned", "-rate=100", flag}
		err := runOnEmbeddedBroker(t, 3*flakyEvery)
		if flag == "-unordered" && (err == nil || !strings.HasPrefix(err.Error(), "OUT OF ORDER")) || flag != "-unordered" && err != nil {
			t.Errorf("with %s the ledger says: %v", flag, err)
		}
	}
}

// runOnEmbeddedBroker runs the partitioned workload with no faults, and checks its first n messages.
func runOnEmbeddedBroker(t *testing.T, n int) error {
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	b := ackqtest.NewBroker()
	defer b.Close()
	u, err := url.Parse(b.URL)
	must(err)
	p, err := proxy.New(u.Host)
	must(err)
	defer p.Close()
	c := &campaign{workload: workload{partitioned: true}, ledger: new(ledger), proxies: []*proxy.Proxy{p}}
	c.ctx, c.abort = context.WithCancelCause(t.Context())
	defer c.abort(nil)
	c.addProcesses()
	for _, p := range slices.Concat(c.longRunning, c.publishers) {
		must(c.start(p))
		defer func() { _ = p.stop(syscall.SIGKILL) }()
	}
	c.setPublishing(true)
	must(c.until("the messages are settled", time.Minute, func() bool { return c.ledger.settledUpTo(n) }))
	err = c.ledger.check(n)
	t.Log(err)
	return err
}
