package letters

import (
	"bytes"
	"compress/gzip"
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/header"
)

var noon = time.Date(2026, 1, 31, 12, 0, 0, 0, time.UTC)

// A scene is an embedded broker with the queue "q", and its dead letters.
type scene struct {
	*testing.T
	ctx    context.Context
	broker *ackqtest.Broker
	conn   *broker.Conn
	q      *Queue
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	s := &scene{T: t, ctx: ctx, broker: ackqtest.NewBroker()}
	t.Cleanup(func() { cancel(); s.broker.Close() })
	s.conn = s.dial()
	s.must(s.conn.DeclareQueue(ctx, "q", broker.QueueOptions{}))
	s.q = s.open(s.conn, Config{Queue: "q"})
	return s
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) dial() *broker.Conn {
	s.Helper()
	conn, err := broker.Dialer{Logger: slog.New(slog.DiscardHandler)}.Dial(s.ctx, s.broker.URL)
	s.must(err)
	s.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (s *scene) open(conn *broker.Conn, cfg Config) *Queue {
	s.Helper()
	q, err := Open(s.ctx, conn, cfg)
	s.must(err)
	return q
}

// otherOperator shares only the broker with s.q.
func (s *scene) otherOperator() *Queue { return s.open(s.dial(), Config{Queue: "q"}) }

func (s *scene) parkOne(cause string, failedAt time.Time, d amqp.Delivery) {
	s.Helper()
	p, _ := header.Copy(&d, header.History{Queue: "q", RoutingKey: "q", Attempts: 5, Error: cause, FailedAt: failedAt}, 1<<16)
	s.must(s.conn.WithChannel(s.ctx, func(ch *amqp.Channel) error { return ch.PublishWithContext(s.ctx, "", "q.dlq", false, false, p) }))
}

// park adds a letter for each character, which is its body. They have no ID, and differ in nothing else.
func (s *scene) park(bodies string) {
	s.Helper()
	for _, body := range bodies {
		s.parkOne("declined", noon, amqp.Delivery{Body: []byte(string(body))})
	}
}

func (s *scene) messages(queue string) []ackqtest.Message {
	s.Helper()
	messages, err := s.broker.Messages(queue)
	s.must(err)
	return messages
}

// holds checks the bodies in a queue.
func (s *scene) holds(queue, want string) {
	s.Helper()
	var got strings.Builder
	for _, m := range s.messages(queue) {
		got.Write(m.Body)
	}
	if got.String() != want {
		s.Fatalf("%s holds %q, want %q", queue, &got, want)
	}
}

func (s *scene) until(what string, cond func() bool) {
	s.Helper()
	for !cond() {
		if s.ctx.Err() != nil {
			s.Fatal("timed out waiting until", what)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// read returns the bodies that look selects.
func (s *scene) read(q *Queue, look Look) (bodies string, err error) {
	_, err = q.Each(s.ctx, look, func(l Letter) error { bodies += string(l.Body); return nil })
	return bodies, err
}

func (s *scene) changes(op func(context.Context, Change) (int, error), sel Selection, want int) {
	s.Helper()
	if n, err := op(s.ctx, Change{Selection: sel}); n != want || err != nil {
		s.Fatalf("got %d, %v; want %d, nil", n, err, want)
	}
}

type result struct {
	n   int
	err error
}

func inBackground(f func() (int, error)) <-chan result {
	c := make(chan result, 1)
	go func() { n, err := f(); c <- result{n, err} }()
	return c
}

func withBody(text string) Selection { return Selection{Filter: Filter{Body: text}} }

func gzipped(text string) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.Bytes()
}
