package broker_test

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/bubble"
)

// A rotating connection makes the embedded broker take "fresh" for its password too.
type rotating struct {
	net.Conn
	updates *atomic.Int32
}

func (c rotating) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("\x00\x0a\x00\x46\x00\x00\x00\x05fresh")) { // connection.update-secret
		c.updates.Add(1)
	}
	return c.Conn.Write(bytes.ReplaceAll(p, []byte("\x00fresh"), []byte("\x00guest")))
}

func TestAPasswordWithNoExpiryIsRenewedWhenItChanges(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		b := ackqtest.NewInMemoryBroker()
		defer b.Close()
		var login atomic.Pointer[[2]string]
		var calls, updates atomic.Int32
		login.Store(&[2]string{"guest", "guest"})
		conn, err := broker.Dialer{
			Logger: slog.New(slog.DiscardHandler),
			NetDial: func(ctx context.Context, network, addr string) (net.Conn, error) {
				c, err := b.NetDial(ctx, network, addr)
				return rotating{c, &updates}, err
			},
			Credentials: func(context.Context) (string, string, error) {
				calls.Add(1)
				l := login.Load()
				if l[0] == "" {
					panic("no user")
				}
				return l[0], l[1], nil
			},
		}.Dial(t.Context(), b.URL)
		check(err)
		defer conn.Close()

		time.Sleep(time.Second)
		for _, step := range []struct {
			user, password string
			calls, updates int32
			renewal        string
		}{
			{"guest", "guest", 2, 0, ""},
			{"guest", "wrong", 3, 0, "login refused"},
			{"", "", 4, 0, "panic: no user"},
			{"guest", "fresh", 5, 1, ""},
			{"guest", "fresh", 6, 1, ""},
			{"other", "other", 7, 1, ""},
			{"other", "other", 7, 1, ""},
		} {
			login.Store(&[2]string{step.user, step.password})
			time.Sleep(time.Minute)
			s := conn.Status()
			if calls.Load() != step.calls || updates.Load() != step.updates || !s.Connected || s.Reconnects > 0 || step.renewal == "" && s.RenewalErr != nil {
				t.Fatalf("%+v: %d calls, %d updates, %+v", step, calls.Load(), updates.Load(), s)
			} else if step.renewal != "" {
				wantError(t, s.RenewalErr, step.renewal)
			}
		}
	})
}
