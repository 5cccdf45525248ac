package consumer_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/internal/server"
)

// lateConn passes on nothing that the broker says before a given time.
type lateConn struct {
	net.Conn
	until *atomic.Int64 // in Unix nanoseconds
}

func (c lateConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	time.Sleep(time.Until(time.Unix(0, c.until.Load())))
	return n, err
}

func TestHowLongAShutdownWaitsForTheLastAcks(t *testing.T) {
	for name, test := range map[string]struct {
		drain, silence, want time.Duration
		clean                bool
	}{
		"a busy broker":                {0, 4 * time.Second, 4 * time.Second, true},
		"a silent broker":              {0, 9 * time.Second, 5 * time.Second, false},
		"the drain ends first":         {3 * time.Second, 4 * time.Second, 3 * time.Second, false},
		"no drain left, busy broker":   {time.Millisecond, time.Second, time.Second, true},
		"no drain left, silent broker": {time.Millisecond, 4 * time.Second, 2 * time.Second, false},
	} {
		t.Run(name, func(t *testing.T) {
			onFleet(t, server.V42, func(t *testing.T, f *fleet) {
				var until atomic.Int64
				dial := func(context.Context, string, string) (net.Conn, error) {
					conn, err := f.Connect()
					return lateConn{conn, &until}, err
				}
				conn, err := broker.Dialer{NetDial: dial, Logger: slog.New(slog.DiscardHandler)}.Dial(t.Context(), fleetURL)
				f.must(err)
				defer conn.Close()
				c, err := consumer.New(t.Context(), conn, consumer.Config{Queue: "q", Drain: test.drain})
				f.must(err)
				f.publish(0, 0)
				e, err := c.Next(t.Context())
				f.must(err)

				began := time.Now()
				until.Store(began.Add(test.silence).UnixNano())
				f.must(e.Ack())
				err = c.Close(t.Context())
				if took := time.Since(began); took != test.want {
					t.Errorf("Close took %v, want %v", took, test.want)
				}
				if test.clean && err != nil || !test.clean && !strings.Contains(fmt.Sprint(err), "did not answer") {
					t.Errorf("Close returned %v", err)
				}
			})
		})
	}
}
