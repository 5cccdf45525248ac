package queues

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/server"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/retry"
	"github.com/ackq/ackq/stream"
)

const brokerURL = "amqp://" + server.User + ":" + server.Password + "@localhost:1/"

var discard = slog.New(slog.DiscardHandler)

// A scene is an embedded broker on virtual time. The operator and the application each have a connection.
type scene struct {
	*testing.T
	ctx       context.Context
	server    *server.Server
	conn, app *broker.Conn

	logged  atomic.Int64 // the operator's errors, each of which RabbitMQ would log
	apiDown atomic.Bool
}

func inScene(t *testing.T, f func(s *scene)) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Hour)
		s := &scene{T: t, ctx: ctx, server: server.New()}
		t.Cleanup(func() { cancel(); s.server.Close() })
		s.conn, s.app = s.dial(&s.logged), s.dial(new(atomic.Int64))
		f(s)
	})
}

func (s *scene) dial(logged *atomic.Int64) *broker.Conn {
	conn, err := broker.Dialer{Logger: discard, NetDial: func(context.Context, string, string) (net.Conn, error) {
		conn, err := s.server.Connect()
		return errorCounter{conn, logged}, err
	}}.Dial(s.ctx, brokerURL)
	s.must(err)
	s.Cleanup(func() { _ = conn.Close() })
	return conn
}

// An errorCounter counts the errors that the broker sends.
type errorCounter struct {
	net.Conn
	n *atomic.Int64
}

func (c errorCounter) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	for _, code := range []string{"NOT_FOUND", "PRECONDITION_FAILED", "ACCESS_REFUSED", "RESOURCE_LOCKED"} {
		c.n.Add(int64(bytes.Count(p[:n], []byte(code))))
	}
	return n, err
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) equal(what string, got, want any) {
	s.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func (s *scene) declare(names ...string) {
	s.Helper()
	for _, name := range names {
		s.must(s.app.DeclareQueue(s.ctx, name, broker.QueueOptions{}))
	}
}

// declareAlone declares queues with no dead-letter queue.
func (s *scene) declareAlone(names ...string) {
	s.Helper()
	for _, name := range names {
		s.must(s.app.DeclareQueue(s.ctx, name, broker.QueueOptions{NoDeadLetter: true}))
	}
}

func (s *scene) publisher() *publisher.Publisher {
	s.Helper()
	pub, err := publisher.New(s.ctx, s.app, publisher.Config{})
	s.must(err)
	return pub
}

func (s *scene) send(queue string, bodies ...string) {
	s.Helper()
	pub := s.publisher()
	for _, body := range bodies {
		s.must(pub.Publish(s.ctx, queue, envelope.Message{Body: []byte(body)}))
	}
	s.must(pub.Close(s.ctx))
}

func (s *scene) schedule(queue string) {
	s.Helper()
	pub := s.publisher()
	s.must(errors.Join(pub.PublishAt(s.ctx, queue, envelope.Message{}, time.Now().Add(time.Hour)), pub.Close(s.ctx)))
}

// handleByBody dead-letters "dead", fails the first attempt at "retry", and acks the rest.
func handleByBody(_ context.Context, e *envelope.Envelope) error {
	switch {
	case string(e.Body) == "dead":
		return e.DeadLetter(errors.New("declined"))
	case string(e.Body) == "retry" && e.Attempt == 1:
		return errors.New("later")
	}
	return e.Ack()
}

var slowRetry = retry.Policy{MaxAttempts: 2, BackOff: func() backoff.BackOff { return backoff.NewConstantBackOff(20 * time.Minute) }}

// background runs f until stop is called, or the test ends. It returns once f has had time to start.
func (s *scene) background(f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(s.ctx)
	var running sync.WaitGroup
	running.Go(func() { f(ctx) })
	stop = func() { cancel(); running.Wait() }
	s.Cleanup(stop)
	time.Sleep(5 * time.Second)
	return stop
}

func (s *scene) work(cfg consumer.Config) (c *consumer.Consumer, stop func()) {
	s.Helper()
	cfg.Retry = slowRetry
	c, err := consumer.New(s.ctx, s.app, cfg)
	s.must(err)
	return c, s.background(func(ctx context.Context) { _ = c.Run(ctx, handleByBody) })
}

// read runs a reader with RemoteControl in a group of the stream "events".
func (s *scene) read(group string, partitions int) (stop func()) {
	s.Helper()
	store, err := offset.OpenFile(s.TempDir() + "/offsets")
	s.must(err)
	s.Cleanup(func() { _ = store.Close() })
	r, err := stream.New(s.ctx, s.app, stream.Config{
		Stream: "events", Options: stream.Options{Partitions: partitions}, Group: group, Store: store, Retry: slowRetry, RemoteControl: true,
	})
	s.must(err)
	return s.background(func(ctx context.Context) { _ = r.Run(ctx, handleByBody) })
}

// api returns a management API that lists what the broker has.
func (s *scene) api() *check.Config {
	return &check.Config{ManagementURL: "http://localhost:1", URL: brokerURL, SkipPermissions: true, HTTPClient: &http.Client{Transport: s}}
}

func (s *scene) RoundTrip(r *http.Request) (*http.Response, error) {
	if s.apiDown.Load() {
		return nil, errors.New("connection refused")
	}
	queues, streams, exchanges := s.server.Names()
	list := []map[string]string{}
	add := func(kind string, names []string) {
		if r.URL.Query().Get("columns") != "name,type,exclusive" { // a check would miss their arguments
			return
		}
		for _, name := range names {
			list = append(list, map[string]string{"name": name, "type": kind})
		}
	}
	w := httptest.NewRecorder()
	switch first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/api/"), "/"); first {
	case "overview":
		_, _ = w.WriteString(`{"rabbitmq_version":"4.2.5"}`)
		return w.Result(), nil
	case "queues":
		add("quorum", queues)
		add("stream", streams)
	case "exchanges":
		add("direct", exchanges)
	}
	err := json.NewEncoder(w).Encode(list)
	return w.Result(), err
}

// names returns all that the broker has, but for what all queues share.
func (s *scene) names() []string {
	queues, streams, exchanges := s.server.Names()
	return slices.DeleteFunc(slices.Concat(queues, streams, exchanges), func(name string) bool {
		return strings.HasPrefix(name, delay.Shared+".") && !strings.HasPrefix(name, delay.Shared+".to.")
	})
}

func (s *scene) monitor(cfg Config) *Monitor {
	cfg.Log = discard
	m := NewMonitor(s.conn, cfg)
	m.View()
	s.background(m.Run)
	return m
}

// watch looks at m for a time, and returns its last View.
func watch(m *Monitor, d time.Duration) View {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(time.Second) {
		m.View()
	}
	return m.View()
}

// shows checks the rows of a View. Each has the name, the Counts in their order, and the troubles.
func (s *scene) shows(view View, want ...string) {
	s.Helper()
	var rows []string
	for _, q := range view.Queues {
		cells := []string{q.Name}
		for _, n := range []*int{q.Ready, q.Consumers, q.Retrying, q.Scheduled, q.Suspects, q.Dead} {
			if n == nil {
				cells = append(cells, "-")
			} else {
				cells = append(cells, fmt.Sprint(*n))
			}
		}
		for _, t := range q.Troubles {
			cells = append(cells, "["+t.Label+"]")
		}
		rows = append(rows, strings.Join(cells, " "))
	}
	s.equal("the view", "\n"+strings.Join(rows, "\n"), "\n"+strings.Join(want, "\n"))
}
