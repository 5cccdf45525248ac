package stream_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/stream"
)

// A fleet is the members of group "g" of the super stream "s", and their broker, on virtual time.
type fleet struct {
	*ackqtest.Broker
	t        *testing.T
	cfg      stream.Config // of the next member
	query    string        // of the next member's URL
	store    *mapStore
	plain    *amqp.Channel
	refusals atomic.Int64 // of a lock; RabbitMQ would log each
	members  []*member

	mu   sync.Mutex
	runs map[string]int // by message ID
	sent int
	log  strings.Builder
}

func onFleet(t *testing.T, partitions int, f func(t *testing.T, f *fleet)) {
	t.Helper()
	bubble.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute) // for goroutines that end on a timer
		fl := &fleet{Broker: ackqtest.NewInMemoryBroker(), t: t, store: &mapStore{kept: map[string]int64{}}, runs: map[string]int{}}
		defer fl.Close()
		fl.cfg = stream.Config{Stream: "s", Options: stream.Options{Partitions: partitions}, Group: "g", Store: fl.store}
		fl.plain = fl.channel()
		defer func() {
			for _, m := range fl.members {
				m.stop()
			}
		}()
		fl.must(stream.Declare(t.Context(), fl.dial().conn, "s", fl.cfg.Options))
		f(t, fl)
	})
}

func (f *fleet) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fleet) channel() *amqp.Channel {
	conn, err := amqp.DialConfig(f.URL, amqp.Config{Dial: func(n, a string) (net.Conn, error) { return f.NetDial(f.t.Context(), n, a) }})
	f.must(err)
	ch, err := conn.Channel()
	f.must(err)
	return ch
}

// Write takes the members' log.
func (f *fleet) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(p)
}

func (f *fleet) logged(text string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Count(f.log.String(), text)
}

// publish appends a message for each key, which is its Type.
func (f *fleet) publish(partition int, keys ...string) {
	for _, key := range keys {
		f.must(f.plain.Publish("", fmt.Sprint("s-", partition), false, false, amqp.Publishing{MessageId: fmt.Sprint(f.sent), Type: key}))
		f.sent++
	}
}

func (f *fleet) publishToAll(n int) {
	for p := range f.cfg.Options.Partitions {
		f.publish(p, make([]string, n)...)
	}
}

func byType(e *envelope.Envelope) string { return e.Type }

// ack records a run, and acks.
func (f *fleet) ack(_ context.Context, e *envelope.Envelope) error {
	f.mu.Lock()
	f.runs[e.ID]++
	f.mu.Unlock()
	return e.Ack()
}

func (f *fleet) ackAfter(d time.Duration) envelope.Handler {
	return func(ctx context.Context, e *envelope.Envelope) error {
		time.Sleep(d)
		return f.ack(ctx, e)
	}
}

// handled returns how many messages have been acked, and how many runs were repeats.
func (f *fleet) handled() (distinct, repeats int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, n := range f.runs {
		repeats += n - 1
	}
	return len(f.runs), repeats
}

func (f *fleet) wantAllHandled(maxRepeats int) {
	f.t.Helper()
	f.within(time.Hour, "every message is handled", func() bool { n, _ := f.handled(); return n == f.sent })
	time.Sleep(5 * time.Second)
	if _, repeats := f.handled(); repeats > maxRepeats {
		f.t.Errorf("%d messages were repeated, want at most %d", repeats, maxRepeats)
	}
}

func (f *fleet) within(limit time.Duration, what string, cond func() bool) time.Duration {
	f.t.Helper()
	began := time.Now()
	for ; !cond(); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > limit {
			f.t.Fatalf("not within %v: %s", limit, what)
		}
	}
	return time.Since(began)
}

// wantEven waits until the members read every partition once, in counts that differ by at most one.
func (f *fleet) wantEven(after string, members ...*member) {
	f.t.Helper()
	took := f.within(5*time.Second, "an even share after "+after, func() bool {
		var all, counts []int
		for _, m := range members {
			all, counts = append(all, m.reading()...), append(counts, len(m.reading()))
		}
		slices.Sort(all)
		return len(all) == f.cfg.Options.Partitions && len(slices.Compact(all)) == len(all) && slices.Max(counts)-slices.Min(counts) <= 1
	})
	f.t.Logf("even %v after %s", took, after)
}

func (f *fleet) wantReading(limit time.Duration, m *member, partitions ...int) {
	f.t.Helper()
	f.within(limit, fmt.Sprint("a member reads ", partitions), func() bool { return slices.Equal(m.reading(), partitions) })
}

// A member is a Reader with a Conn of its own.
type member struct {
	*stream.Reader
	conn *broker.Conn
	cut  context.Context
	// cutOff closes its sockets so that only the broker knows.
	cutOff context.CancelFunc
}

func (f *fleet) dial() *member {
	m := new(member)
	m.cut, m.cutOff = context.WithCancel(context.Background())
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := f.NetDial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(m.cut, func() { _ = conn.Close() })
		s := &socket{Conn: conn, f: f, cut: m.cut}
		s.open, s.close = context.WithCancel(context.Background())
		return s, nil
	}
	var err error
	m.conn, err = broker.Dialer{NetDial: dial, Logger: slog.New(slog.NewTextHandler(f, nil))}.Dial(f.t.Context(), f.URL+f.query)
	f.must(err)
	f.members = append(f.members, m)
	return m
}

func (f *fleet) newMember() *member {
	m := f.dial()
	var err error
	m.Reader, err = stream.New(f.t.Context(), m.conn, f.cfg)
	f.must(err)
	return m
}

func (f *fleet) run(h envelope.Handler) *member {
	m := f.newMember()
	go func() { _ = m.Run(f.t.Context(), h) }()
	return m
}

func (m *member) stop() {
	if m.Reader != nil {
		_ = m.Close(context.Background())
	}
	_ = m.conn.Close()
}

func (m *member) reading() (numbers []int) {
	for _, p := range m.Progress() {
		if p.Reading {
			numbers = append(numbers, p.Partition)
		}
	}
	return numbers
}

// A socket counts refused locks. Once cut, it takes every write and gives nothing to read.
type socket struct {
	net.Conn
	f         *fleet
	cut, open context.Context
	close     context.CancelFunc
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if s.cut.Err() != nil {
		<-s.open.Done()
		return 0, net.ErrClosed
	}
	s.f.refusals.Add(int64(bytes.Count(p[:n], []byte("RESOURCE_LOCKED"))))
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	if n, err := s.Conn.Write(p); s.cut.Err() == nil {
		return n, err
	}
	return len(p), nil
}

func (s *socket) SetReadDeadline(time.Time) error { return nil }

func (s *socket) Close() error {
	s.close()
	return s.Conn.Close()
}

// A mapStore is a third party's Store: it writes whatever it is given.
type mapStore struct {
	mu   sync.Mutex
	kept map[string]int64
}

func (s *mapStore) Load(_ context.Context, _, name string) (int64, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	position, found := s.kept[name]
	return position, found, nil
}

func (s *mapStore) Save(_ context.Context, _ string, positions map[string]int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(s.kept, positions)
	return nil
}
