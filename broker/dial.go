// Package broker connects to RabbitMQ and stays connected. A [Conn] reconnects
// for as long as it is open, and declares its exchanges, queues and bindings
// again each time.
package broker

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/observe"
)

// A Dialer holds the options for connecting. The zero value is ready to use.
//
// A panic in Credentials, NetDial or a function of TLS is logged, and is treated like
// a refused login. A panic in BackOff is logged, and the pause is 2 s.
type Dialer struct {
	// TLS configures amqps:// URLs, including any client certificate. Nil means
	// the system's roots. It is an error with an amqp:// URL.
	TLS *tls.Config

	// Logger gets the logs of the Conn and of its consumers and publishers. Nil means [slog.Default].
	Logger *slog.Logger

	// NetDial opens the network connection, below any TLS. Nil means TCP.
	NetDial func(ctx context.Context, network, addr string) (net.Conn, error)

	// Name labels the connection in the broker's management UI and logs. Empty
	// means the program's name.
	Name string

	// Heartbeat is how often each side shows that it is alive, rounded up to whole seconds. A connection
	// that is silent for two heartbeats is replaced. Zero means 10 s; the broker may ask for less.
	Heartbeat time.Duration

	// Timeout bounds one attempt at one URL, handshake included. Zero means 10 s.
	Timeout time.Duration

	// Credentials, when set, replaces the user and password of the URLs. It is
	// called for every attempt, so it can return rotated secrets. An error
	// fails that attempt only, and is logged: keep secrets out of it.
	//
	// It is also called while connected, from several goroutines, and a new password
	// is given to the broker without a reconnect. If the password is a JWT, such as
	// an OAuth token, that starts when half of its life is over and goes on until
	// there is a newer one. For any other password it is once a minute.
	Credentials func(ctx context.Context) (user, password string, err error)

	// BackOff gives the pauses between rounds of attempts. Nil means 50 ms
	// doubling to 2 s, with jitter. Reconnection never ends: [backoff.Stop]
	// counts as 2 s.
	BackOff func() backoff.BackOff

	// Hooks are told what the Conn, and everything on it, is doing. Package
	// telemetry has a set for OpenTelemetry.
	Hooks observe.Hooks
}

// Dial connects with the default options. See [Dialer.Dial].
func Dial(ctx context.Context, urls ...string) (*Conn, error) {
	return Dialer{}.Dial(ctx, urls...)
}

// Dial connects to the first of urls that answers. They should be nodes of one
// cluster, each of the form
//
//	amqp[s]://user:password@host:port/vhost
//
// with reserved characters percent-encoded. One string may name several nodes: see
// [SplitURLs]. The query may set heartbeat, connection_timeout, channel_max, auth_mechanism,
// cacertfile, certfile, keyfile and server_name_indication. Other options cause a warning.
//
// Dial waits for a broker that is down or still starting, until ctx ends. It
// fails at once if the login, the vhost or a certificate is refused, or the port
// speaks another protocol. After Dial returns, ctx has no effect on the Conn.
func (d Dialer) Dial(ctx context.Context, urls ...string) (*Conn, error) {
	switch {
	case len(urls) == 0:
		return nil, errors.New(`broker: Dial needs a URL, such as "amqp://localhost"`)
	case d.Heartbeat < 0 || d.Heartbeat > math.MaxUint16*time.Second:
		return nil, fmt.Errorf("broker: Dialer.Heartbeat is %v; use 1s to 18h, or 0 for the default", d.Heartbeat)
	case d.Timeout < 0:
		return nil, errors.New("broker: Dialer.Timeout is negative; 0 means the default")
	case len(d.Name) > 1024:
		return nil, fmt.Errorf("broker: Dialer.Name is %d bytes long; the limit is 1024", len(d.Name))
	case d.BackOff != nil && d.BackOff() == nil:
		return nil, errors.New("broker: Dialer.BackOff returned nil; leave it unset for the default")
	}
	cfg := link.Config(d)
	cfg.Logger = cmp.Or(d.Logger, slog.Default())
	cfg.Name = cmp.Or(d.Name, filepath.Base(os.Args[0]))
	cfg.Heartbeat = (cmp.Or(d.Heartbeat, 10*time.Second) + time.Second - 1).Truncate(time.Second)
	cfg.Timeout = cmp.Or(d.Timeout, 10*time.Second)
	if cfg.NetDial == nil {
		cfg.NetDial = new(net.Dialer).DialContext
	}
	if cfg.BackOff == nil {
		cfg.BackOff = link.NewBackOff
	}
	conn, err := link.Dial(ctx, cfg, urls)
	if err != nil {
		return nil, fmt.Errorf("broker: dial: %w", err)
	}
	return (*Conn)(handle.New(conn)), nil
}
