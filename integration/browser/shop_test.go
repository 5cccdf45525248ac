package browser_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/console"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/publisher"
)

// A shop is a vhost of its own, with the queue "payments".
type shop struct {
	*testing.T
	mq     *rig.Rig
	logs   *rig.Logs
	conn   *broker.Conn
	pub    *publisher.Publisher
	server *httptest.Server // of the latest console
}

func newShop(t *testing.T) *shop {
	t.Parallel()
	vhost, _ := mq.OwnVhost(t)
	s := &shop{T: t, mq: mq.InVhost(t, vhost), logs: rig.NewLogs(t)}
	s.conn = s.dial(s.mq.URL(t))
	s.declare("payments")
	var err error
	s.pub, err = publisher.New(t.Context(), s.conn, publisher.Config{})
	must(t, err)
	return s
}

func (s *shop) dial(url string) *broker.Conn {
	conn, err := broker.Dialer{Logger: s.logs.Logger()}.Dial(s.Context(), url)
	must(s, err)
	s.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (s *shop) declare(queue string) {
	must(s, s.conn.DeclareQueue(s.Context(), queue, broker.QueueOptions{}))
}

func allowAlice(*http.Request) (string, bool) { return "alice", true }

// serve mounts a console under a prefix, and returns its URL.
func (s *shop) serve(conn *broker.Conn, cfg console.Config) string {
	cfg.Logger = s.logs.Logger()
	c, err := console.New(conn, cfg)
	must(s, err)
	mux := http.NewServeMux()
	mux.Handle("/ops/ackq/", c)
	s.server = httptest.NewServer(mux)
	s.Cleanup(c.Close)
	s.Cleanup(s.server.Close)
	return s.server.URL + "/ops/ackq/"
}

// letters opens the dead letters of payments in a new console that allows changes.
func (s *shop) letters() *tab {
	b := openTab(s.T, s.serve(s.conn, console.Config{Queues: []string{"payments"}, Allow: allowAlice})+"letters?queue=payments")
	b.sees("#read", "as of")
	return b
}

func (s *shop) send(queue string, messages ...envelope.Message) {
	for _, m := range messages {
		_, err := s.pub.Send(s.Context(), queue, m)
		must(s, err)
	}
	must(s, s.pub.Flush(s.Context()))
}

type failure struct {
	cause string
	envelope.Message
}

func declined(n int) failure {
	return failure{fmt.Sprintf("order %d: the card of buyer%d@example.com was declined", n, n), order(n)}
}

func timedOut(n int) failure {
	return failure{fmt.Sprintf("dial tcp 192.0.2.%d:443: i/o timeout", n%250), order(n)}
}

func order(n int) envelope.Message {
	return envelope.Message{
		ID: fmt.Sprint("order-", n), Type: []string{"charge", "refund"}[n%2], ContentType: "application/json",
		Headers: map[string]any{"region": []string{"north", "south", "west"}[n%3]}, Body: fmt.Appendf(nil, `{"order":%d}`, n),
	}
}

// fail has a worker dead-letter each message. payments must be empty.
func (s *shop) fail(failures ...failure) {
	c, err := consumer.New(s.Context(), s.conn, consumer.Config{Queue: "payments"})
	must(s, err)
	for _, f := range failures {
		_, err := s.pub.Send(s.Context(), "payments", f.Message)
		must(s, err)
	}
	for _, f := range failures {
		e, err := c.Next(s.Context())
		must(s, err)
		must(s, e.DeadLetter(errors.New(f.cause)))
		must(s, e.Commit(s.Context())) // so that the letters are in order
	}
	must(s, c.Close(s.Context()))
}

// work runs a worker that has RemoteControl, until stop or the end of the test.
func (s *shop) work(cfg consumer.Config, h envelope.Handler) (_ *consumer.Consumer, stop func()) {
	cfg.RemoteControl = true
	ctx, cancel := context.WithCancel(context.Background())
	c, err := consumer.New(ctx, s.dial(s.mq.URL(s)), cfg)
	must(s, err)
	done := make(chan struct{})
	go func() { defer close(done); _ = c.Run(ctx, h) }()
	stop = func() { cancel(); <-done }
	s.Cleanup(stop)
	return c, stop
}

// dead returns the bodies in a dead-letter queue, in order.
func (s *shop) dead(deadQueue string) (bodies []string) {
	q, err := dlx.New(s.Context(), s.conn, dlx.Config{Queue: "payments", DeadLetterQueue: deadQueue})
	must(s, err)
	for l, err := range q.Browse(s.Context(), dlx.Filter{}) {
		must(s, err)
		bodies = append(bodies, string(l.Body))
	}
	return bodies
}

func orders(numbers ...int) (bodies []string) {
	for _, n := range numbers {
		bodies = append(bodies, string(order(n).Body))
	}
	return bodies
}

func (s *shop) wantDead(numbers ...int) {
	s.Helper()
	if got := s.dead("payments.dlq"); !slices.Equal(got, orders(numbers...)) {
		s.Fatalf("the dead letters are %q, want orders %v", got, numbers)
	}
}

// wantReplayed takes all that is in payments.
func (s *shop) wantReplayed(numbers ...int) {
	s.Helper()
	var got []string
	for _, d := range s.mq.Take(s, "payments", len(numbers)) {
		got = append(got, string(d.Body))
	}
	if left := s.mq.Ready(s, "payments"); !slices.Equal(got, orders(numbers...)) || left > 0 {
		s.Fatalf("payments got %q and %d more, want orders %v", got, left, numbers)
	}
}

func parse(t *testing.T, text string) *url.URL {
	u, err := url.Parse(text)
	must(t, err)
	return u
}
