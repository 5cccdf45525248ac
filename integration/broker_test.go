package integration_test

import (
	"context"
	"errors"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/publisher"
)

const (
	dialBrief = 100 * time.Millisecond // a deadline that is meant to pass
	dialSlack = 5 * time.Second        // how late "on time" can be on a busy machine
)

// dialCtx returns a context that ends after d, or with the test.
func dialCtx(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	t.Cleanup(cancel)
	return ctx
}

func dialMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// dialWantErr fails unless err says all of parts.
func dialWantErr(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

// dialAsync runs f in the background.
func dialAsync(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// dialOnTime returns the error of f, which must not hang.
func dialOnTime(t *testing.T, what string, f func() error) error {
	t.Helper()
	select {
	case err := <-dialAsync(f):
		return err
	case <-time.After(dialSlack):
		t.Fatalf("%s did not return on time", what)
		return nil
	}
}

// dialConn returns a Conn that lasts as long as the test, and its log.
func dialConn(t *testing.T, d broker.Dialer, urls ...string) (*broker.Conn, *rig.Logs) {
	t.Helper()
	logs := rig.NewLogs(t)
	d.Logger = logs.Logger()
	conn, err := d.Dial(dialCtx(t, rig.Timeout), urls...)
	dialMust(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn, logs
}

// dialRefused checks that Dial fails before its context ends, and says why.
func dialRefused(t *testing.T, d broker.Dialer, url, why string) (errAndLog string) {
	t.Helper()
	logs := rig.NewLogs(t)
	d.Logger = logs.Logger()
	ctx := dialCtx(t, 3*dialSlack)
	conn, err := d.Dial(ctx, url)
	if err == nil {
		_ = conn.Close()
	}
	if dialWantErr(t, err, why); ctx.Err() != nil {
		t.Fatalf("Dial waited for its context: %v", err)
	}
	return err.Error() + logs.String()
}

func dialReconnected(t *testing.T, conn *broker.Conn, times int) {
	t.Helper()
	rig.Eventually(t, "the Conn has reconnected", func() bool {
		s := conn.Status()
		return s.Connected && s.Reconnects >= times
	})
}

func dialLogin(t *testing.T, raw string, user *url.Userinfo) string {
	t.Helper()
	u, err := url.Parse(raw)
	dialMust(t, err)
	u.User = user
	return u.String()
}

func dialURI(t *testing.T) amqp.URI {
	t.Helper()
	uri, err := amqp.ParseURI(mq.URL(t))
	dialMust(t, err)
	return uri
}

func TestDialWaitsForALateBroker(t *testing.T) {
	t.Parallel()
	p, url := mq.Proxy(t)
	p.Refuse(true)
	d := broker.Dialer{Logger: rig.NewLogs(t).Logger()}

	_, err := d.Dial(dialCtx(t, 3*dialBrief), url)
	if dialWantErr(t, err, "not connected"); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v, want the context's error", err)
	}

	ctx, before := dialCtx(t, rig.Timeout), p.Refused()
	done := dialAsync(func() error {
		conn, err := d.Dial(ctx, url)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	rig.Eventually(t, "Dial has tried three times", func() bool { return p.Refused() >= before+3 })
	p.Refuse(false)
	dialMust(t, rig.Receive(t, "Dial", done))
}

func TestDialReturnsFromASilentBroker(t *testing.T) {
	t.Parallel()
	p, url := mq.Proxy(t)
	p.StallNew(proxy.Both)
	d := broker.Dialer{Logger: rig.NewLogs(t).Logger()}
	err := dialOnTime(t, "Dial", func() error { _, err := d.Dial(dialCtx(t, dialBrief), url); return err })
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v, want the context's error", err)
	}
	p.Resume()
	rig.Eventually(t, "the socket is closed", func() bool { return p.Open() == 0 })
}

func TestDialRetriesACutHandshake(t *testing.T) {
	t.Parallel()
	p, url := mq.Proxy(t)
	login, vhost := p.CutOn(proxy.Connection, proxy.ConnectionStartOk), p.CutOn(proxy.Connection, proxy.ConnectionOpen)
	_, logs := dialConn(t, broker.Dialer{}, url)
	rig.Receive(t, "the cut at the login", login)
	rig.Receive(t, "the cut at the vhost", vhost)
	if logs.Count("password")+logs.Count("vhost") > 0 {
		t.Fatal("a cut was blamed on the login or the vhost")
	}
}

func TestDialFailsAtOnceWhenRefused(t *testing.T) {
	t.Parallel()
	uri := dialURI(t)
	t.Run("password", func(t *testing.T) {
		t.Parallel()
		said := dialRefused(t, broker.Dialer{}, mq.URLFor(t, uri.Username, "hunter#?/%@2", uri.Vhost), "check the user and password")
		if strings.Contains(said, "hunter") {
			t.Fatalf("the password shows in %s", said)
		}
	})
	t.Run("vhost", func(t *testing.T) {
		t.Parallel()
		dialRefused(t, broker.Dialer{}, mq.URLFor(t, uri.Username, uri.Password, "no-such"), `vhost "no-such" refused`)
	})
	t.Run("TLS to a plain port", func(t *testing.T) {
		t.Parallel()
		dialRefused(t, broker.Dialer{}, strings.Replace(mq.URL(t), "amqp:", "amqps:", 1), "does not speak TLS")
	})
}

func TestDialWithReservedCharacters(t *testing.T) {
	t.Parallel()
	const password = "hunter#?/%@2"
	user := mq.AddUser(t, password)
	vhost := "/" + user
	mq.AddVhost(t, vhost)
	mq.SetPermissions(t, vhost, user, ".*", ".*", ".*")

	escaped := mq.URLFor(t, user, password, vhost)
	dialConn(t, broker.Dialer{}, escaped)
	dialConn(t, broker.Dialer{Credentials: func(context.Context) (string, string, error) { return user, password, nil }},
		dialLogin(t, escaped, nil))
	said := dialRefused(t, broker.Dialer{}, mq.URLFor(t, user, password, user), "vhost") + // without the slash it is another vhost
		dialRefused(t, broker.Dialer{}, strings.Replace(dialLogin(t, escaped, nil), "://", "://"+user+":"+password+"@", 1), "percent-encode")
	if strings.Contains(said, "hunter") {
		t.Fatalf("the password shows in %s", said)
	}
}

func TestDialWithAMQPlain(t *testing.T) {
	t.Parallel()
	dialConn(t, broker.Dialer{}, mq.URL(t)+"?auth_mechanism=amqplain")
}

func TestDialFailsOver(t *testing.T) {
	t.Parallel()
	queue := mq.Queue(t)
	mq.Declare(t, queue, "quorum", nil)
	silent, silentURL := mq.Proxy(t)
	first, firstURL := mq.Proxy(t)
	second, secondURL := mq.Proxy(t)
	silent.StallNew(proxy.Both)
	conn, _ := dialConn(t, broker.Dialer{}, silentURL+"?connection_timeout=100", firstURL, secondURL)
	pub := pubNew(t, conn, publisher.Config{})
	if first.Open() != 2 || second.Accepted() != 0 {
		t.Fatalf("%d sockets on the first URL that answers and %d on the next, want 2 and 0", first.Open(), second.Accepted())
	}

	for _, hop := range [][2]*proxy.Proxy{{first, second}, {second, first}} {
		from, to := hop[0], hop[1]
		to.Refuse(false)
		from.Refuse(true)
		began := time.Now()
		from.Cut()
		dialMust(t, pub.Publish(dialCtx(t, rig.Timeout), queue, envelope.Message{}))
		if took := time.Since(began); took < time.Second {
			t.Errorf("it published after %v, when a cluster may still be choosing a leader", took)
		}
		rig.Eventually(t, "both sockets have moved", func() bool { return to.Open() == 2 && conn.Status().Connected })
	}
}

func TestConnNeverGivesUp(t *testing.T) {
	t.Parallel()
	p, through := mq.Proxy(t)
	uri := dialURI(t)
	var password atomic.Value
	password.Store(uri.Password)
	conn, logs := dialConn(t, broker.Dialer{
		BackOff: func() backoff.BackOff { return new(backoff.ZeroBackOff) },
		Credentials: func(context.Context) (string, string, error) {
			return uri.Username, password.Load().(string), nil
		},
	}, through)

	began := time.Now()
	p.Refuse(true)
	p.Cut()
	rig.Eventually(t, "it has tried 20 times", func() bool { return p.Refused() >= 20 })
	if took := time.Since(began); took < 190*time.Millisecond {
		t.Errorf("20 attempts took %v: it spins", took)
	}
	if s := conn.Status(); s.Connected || s.Err == nil {
		t.Errorf("during the outage the status is %+v", s)
	}

	password.Store("hunter2")
	tries := p.Refused() // an attempt under way may still have the old one
	rig.Eventually(t, "it has asked again", func() bool { return p.Refused() > tries+1 })
	p.Refuse(false)
	rig.Eventually(t, "the login is refused", func() bool {
		err := conn.Status().Err
		return err != nil && strings.Contains(err.Error(), "login refused")
	})
	password.Store(uri.Password)
	dialReconnected(t, conn, 1)
	if logs.Count("cannot connect") > 3 || logs.Count("hunter2") > 0 {
		t.Error("the log is flooded, or shows the password")
	}
}

func TestConnStatusCountsASocketThatIsStillConnecting(t *testing.T) {
	t.Parallel()
	p, url := mq.Proxy(t)
	conn, _ := dialConn(t, broker.Dialer{}, url)
	p.StallNew(proxy.Both)
	if _, err := publisher.New(dialCtx(t, dialBrief), conn, publisher.Config{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("New returned %v, want the context's error", err)
	}
	if conn.Status().Connected {
		t.Error("Connected, though the publishing socket is not")
	}
	p.Resume()
	dialReconnected(t, conn, 0)
}

func TestConnCloseIsBounded(t *testing.T) {
	t.Parallel()
	queue := mq.Queue(t)
	p, url := mq.Proxy(t)
	conn, _ := dialConn(t, broker.Dialer{}, url)
	p.Stall(proxy.Both)
	declare := func(d time.Duration) func() error {
		ctx := dialCtx(t, d)
		return func() error { return conn.DeclareQueue(ctx, queue, broker.QueueOptions{}) }
	}
	if err := dialOnTime(t, "DeclareQueue", declare(dialBrief)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("DeclareQueue returned %v, want the context's error", err)
	}
	waiting := dialAsync(declare(rig.Timeout))
	for range 2 {
		dialMust(t, dialOnTime(t, "Close", conn.Close))
	}
	if err := rig.Receive(t, "DeclareQueue", waiting); !errors.Is(err, broker.ErrClosed) {
		t.Errorf("DeclareQueue returned %v, want ErrClosed", err)
	}
	if s := conn.Status(); s.Connected || !errors.Is(s.Err, broker.ErrClosed) {
		t.Errorf("after Close the status is %+v", s)
	}
}

func TestConnWithChannelRunsOnce(t *testing.T) {
	t.Parallel()
	queue := mq.Queue(t)
	p, url := mq.Proxy(t)
	conn, _ := dialConn(t, broker.Dialer{}, url)
	runs := 0
	inspect := func(ch *amqp.Channel) error {
		runs++
		_, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	}
	p.CutOn(proxy.Channel, proxy.ChannelOpen)
	dialWantErr(t, conn.WithChannel(dialCtx(t, rig.Timeout), inspect), "NOT_FOUND")
	p.CutOn(proxy.Queue, proxy.QueueDeclare)
	if err := conn.WithChannel(dialCtx(t, rig.Timeout), inspect); err == nil || runs != 2 {
		t.Fatalf("got %v after %d runs, want an error after 2", err, runs)
	}
}

// dialTunnel is a net.Conn without deadlines, as through SSH.
type dialTunnel struct{ net.Conn }

func (dialTunnel) SetReadDeadline(time.Time) error { return errors.ErrUnsupported }

func TestConnReplacesAHalfOpenLink(t *testing.T) {
	t.Parallel()
	transports := map[string]func(*testing.T, *broker.Dialer) string{
		"plain": func(t *testing.T, _ *broker.Dialer) string { return mq.URL(t) },
		"TLS": func(t *testing.T, d *broker.Dialer) string {
			listener := mq.TLS(t)
			d.TLS = listener.Config
			return listener.URL
		},
		"tunnel": func(t *testing.T, d *broker.Dialer) string {
			d.NetDial = func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, addr)
				return dialTunnel{conn}, err
			}
			return mq.URL(t)
		},
	}
	for name, transport := range transports {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := broker.Dialer{Heartbeat: time.Second}
			target, queue := transport(t, &d), mq.Queue(t)
			mq.Declare(t, queue, "classic", nil)
			ctx := dialCtx(t, 20*time.Second)

			var wg sync.WaitGroup // all at once, since each takes heartbeats
			defer wg.Wait()
			for _, direction := range []proxy.Direction{proxy.ToBroker, proxy.ToClient, proxy.Both} {
				p, url := rig.ProxyTo(t, target)
				conn, _ := dialConn(t, d, url)
				pub := pubNew(t, conn, publisher.Config{})
				dialMust(t, pub.Publish(ctx, queue, envelope.Message{}))
				p.Stall(direction)
				wg.Add(1)
				go func() {
					defer wg.Done()
					// Large enough for the write itself to get stuck.
					if err := pub.Publish(ctx, queue, envelope.Message{Body: make([]byte, 8<<20)}); err != nil || conn.Status().Reconnects == 0 {
						t.Errorf("stalled in direction %d: %v, status %+v", direction, err, conn.Status())
					}
				}()
			}
		})
	}
}

func TestConnKeepsAnIdleLink(t *testing.T) {
	t.Parallel()
	conn, _ := dialConn(t, broker.Dialer{Heartbeat: 2 * time.Second}, mq.URL(t))
	time.Sleep(6 * time.Second) // beyond the two heartbeats that a silent link gets
	if s := conn.Status(); !s.Connected || s.Reconnects > 0 {
		t.Fatalf("the status is %+v", s)
	}
}

func TestDialTLS(t *testing.T) {
	t.Parallel()
	t.Run("client certificate", func(t *testing.T) {
		listener := mq.TLS(t)
		dialConn(t, broker.Dialer{TLS: listener.Config}, listener.URL)
	})
	t.Run("EXTERNAL", func(t *testing.T) {
		listener, queue := mq.TLS(t), mq.Queue(t)
		mq.Declare(t, queue, "classic", nil)
		conn, _ := dialConn(t, broker.Dialer{TLS: listener.Config}, listener.ExternalURL)
		// The broker takes a UserID only from that user.
		dialMust(t, pubNew(t, conn, publisher.Config{}).Publish(dialCtx(t, rig.Timeout), queue, envelope.Message{UserID: listener.User}))
	})
	t.Run("no client certificate", func(t *testing.T) {
		listener := mq.TLS(t)
		listener.Config.Certificates = nil
		dialRefused(t, broker.Dialer{TLS: listener.Config}, listener.URL, "check the client certificate")
	})
	t.Run("unknown authority", func(t *testing.T) {
		dialRefused(t, broker.Dialer{}, mq.TLS(t).URL, "RootCAs")
	})
	t.Run("another host name", func(t *testing.T) {
		listener := mq.TLS(t)
		dialRefused(t, broker.Dialer{TLS: listener.Config}, listener.URL+"?server_name_indication=other.invalid", "host name")
	})
	t.Run("plain to the TLS port", func(t *testing.T) {
		dialRefused(t, broker.Dialer{}, strings.Replace(mq.TLS(t).URL, "amqps:", "amqp:", 1), "use amqps://")
	})
}
