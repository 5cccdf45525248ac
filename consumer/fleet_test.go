package consumer_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/server"
)

// fleetURL is never dialled: every connection is in memory.
const fleetURL = "amqp://" + server.User + ":" + server.Password + "@localhost:1/"

// A fleet is any number of consumers of the queue "q", and their broker, on virtual time.
type fleet struct {
	*server.Server
	t    *testing.T
	cfg  consumer.Config
	done chan struct{} // closed when the test is over

	mu   sync.Mutex
	runs []string // the IDs that handlers were given
	acks []string
	log  strings.Builder
}

func onFleet(t *testing.T, v server.Version, f func(t *testing.T, f *fleet)) {
	bubble.Test(t, func(t *testing.T) {
		fl := &fleet{Server: server.New(), t: t, cfg: consumer.Config{Queue: "q"}, done: make(chan struct{})}
		t.Cleanup(func() {
			fl.Close()
			time.Sleep(time.Minute) // for goroutines that end on a timer
		})
		defer close(fl.done)
		fl.SetVersion(v)
		f(t, fl)
	})
}

func onEachVersion(t *testing.T, f func(t *testing.T, f *fleet)) {
	for name, v := range map[string]server.Version{"4.2": server.V42, "4.3": server.V43} {
		t.Run(name, func(t *testing.T) { onFleet(t, v, f) })
	}
}

func (f *fleet) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fleet) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(line)
}

func (f *fleet) logged(text string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Contains(f.log.String(), text)
}

func (f *fleet) dial() *broker.Conn {
	dial := func(context.Context, string, string) (net.Conn, error) { return f.Connect() }
	conn, err := broker.Dialer{NetDial: dial, Logger: slog.New(slog.NewTextHandler(f, nil))}.Dial(f.t.Context(), fleetURL)
	f.must(err)
	f.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// plain returns a channel of the plain client, on a connection of its own.
func (f *fleet) plain() *amqp.Channel {
	conn, err := amqp.DialConfig(fleetURL, amqp.Config{Dial: func(string, string) (net.Conn, error) { return f.Connect() }})
	f.must(err)
	ch, err := conn.Channel()
	f.must(err)
	return ch
}

func (f *fleet) consumer() *consumer.Consumer {
	f.t.Helper()
	c, err := consumer.New(f.t.Context(), f.dial(), f.cfg)
	f.must(err)
	f.t.Cleanup(func() { _ = c.Close(f.t.Context()) })
	return c
}

// publish sends messages with the IDs first to last.
func (f *fleet) publish(first, last int) {
	ch := f.plain()
	for _, id := range ids(first, last) {
		f.must(ch.Publish("", "q", false, false, amqp.Publishing{MessageId: id}))
	}
	f.must(ch.Close())
	synctest.Wait()
}

func ids(first, last int) (all []string) {
	for i := first; i <= last; i++ {
		all = append(all, strconv.Itoa(i))
	}
	return all
}

func oneKey(*envelope.Envelope) string { return "k" }

// work is what a handler does before it acks. run counts the message's runs, from 1.
type work func(ctx context.Context, id string, run int) error

// hang makes the message "0" hang in its first n runs.
func hang(n int) work {
	return func(ctx context.Context, id string, run int) error {
		if id == "0" && run <= n {
			<-ctx.Done()
		}
		return ctx.Err()
	}
}

const always = 1 << 30

// start runs one more consumer.
func (f *fleet) start(do work) *consumer.Consumer {
	f.t.Helper()
	c := f.consumer()
	go func() {
		_ = c.RunBatch(f.t.Context(), func(ctx context.Context, batch []*envelope.Envelope) error {
			for _, e := range batch {
				f.add(&f.runs, e.ID)
				if err := do(ctx, e.ID, f.runsOf(e.ID)); err != nil {
					return err
				}
			}
			for _, e := range batch {
				if e.Ack() == nil {
					f.add(&f.acks, e.ID)
				}
			}
			return nil
		})
	}()
	synctest.Wait()
	return c
}

func (f *fleet) add(to *[]string, id string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	*to = append(*to, id)
}

func (f *fleet) runsOf(id string) (n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, other := range f.runs {
		if other == id {
			n++
		}
	}
	return n
}

// finish waits for the queue to be worked off.
func (f *fleet) finish(within time.Duration) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), within)
	defer cancel()
	if err := f.WaitIdle(ctx, "q"); err != nil {
		f.t.Fatalf("message 0 ran %d times: %v", f.runsOf("0"), err)
	}
	synctest.Wait()
}

// wantAcked checks the acks, and with a key their order.
func (f *fleet) wantAcked(want []string) {
	f.t.Helper()
	f.mu.Lock()
	got := slices.Clone(f.acks)
	f.mu.Unlock()
	if f.cfg.Key == nil {
		got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))
	}
	if !slices.Equal(got, want) {
		f.t.Errorf("acked %v, want %v", got, want)
	}
}

// wantParked checks that the message "0" is the only dead letter, and its cause.
func (f *fleet) wantParked(cause string) {
	f.t.Helper()
	ch := f.plain()
	d, ok, err := ch.Get("q.dlq", true)
	f.must(err)
	if got := fmt.Sprint(d.Headers["ackq-error"]); !ok || d.MessageId != "0" || d.MessageCount != 0 || !strings.Contains(got, cause) {
		f.t.Errorf("the first dead letter is %q, with %d behind it and the cause %q", d.MessageId, d.MessageCount, got)
	}
}
