package publisher_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/server"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/publisher"
)

func ExamplePublisher_PublishAt() {
	ctx, _, conn, stop := start()
	defer stop()
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)

	at := time.Now().Add(300 * time.Millisecond) // or 72 * time.Hour
	check(pub.PublishAt(ctx, "payments", envelope.Message{ID: "remind-42"}, at))

	c, err := consumer.New(ctx, conn, consumer.Config{Queue: "payments"})
	check(err)
	e, err := c.Next(ctx)
	check(err)
	fmt.Println(e.ID, "is early:", time.Now().Before(at))
	check(e.Ack())
	check(c.Close(ctx))
	// Output: remind-42 is early: false
}

func ExamplePublisher_SendAt() {
	ctx, _, conn, stop := start()
	defer stop()
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)

	for day := 1; day <= 30; day++ {
		_, err := pub.SendAt(ctx, "payments", envelope.Message{Body: fmt.Append(nil, day)}, time.Now().AddDate(0, 0, day))
		check(err)
	}
	fmt.Println(pub.Flush(ctx)) // nil: the broker has all 30
	// Output: <nil>
}

// arrivals notes when each message leaves its last delay queue for "q".
type arrivals map[string][]time.Time

func (arrivals) Accepts(string, server.Message) bool      { return false }
func (arrivals) Published(string, server.Message, string) {}

func (a arrivals) DeadLettered(queue string, m server.Message) {
	if strings.HasPrefix(queue, "q.retry.") || queue == delay.QueueExit("q").Name {
		a[m.Properties.MessageID] = append(a[m.Properties.MessageID], time.Now())
	}
}

var numDelays = flag.Int("delays", 600, "how many messages are delayed for up to a year")

func TestDelaysOfUpToAYearKeepTime(t *testing.T) {
	const shortest, year = 100 * time.Millisecond, 365 * 24 * time.Hour
	n, random := *numDelays, rand.New(rand.NewPCG(1, 2))
	delays := []time.Duration{8 * year}
	for len(delays) < n { // as many under a minute as over a day
		delays = append(delays, time.Duration(float64(shortest)*math.Pow(float64(year/shortest), random.Float64())))
	}
	slices.Sort(delays)
	slices.Reverse(delays)
	for _, via := range []string{"PublishAt", "Postpone"} {
		bubble.Test(t, func(t *testing.T) {
			ctx, s, arrived, due := t.Context(), server.New(), arrivals{}, make([]time.Time, n)
			defer s.Close()
			s.Observe(arrived)
			dial := func(context.Context, string, string) (net.Conn, error) { return s.Connect() }
			conn, err := broker.Dialer{NetDial: dial, Logger: slog.New(slog.DiscardHandler)}.Dial(ctx, "amqp://guest:guest@localhost")
			check(err)
			check(conn.DeclareQueue(ctx, "q", broker.QueueOptions{}))
			pub, err := publisher.New(ctx, conn, publisher.Config{})
			check(err)
			if via == "PublishAt" {
				for i, delay := range delays {
					due[i] = time.Now().Add(delay)
					_, err := pub.SendAt(ctx, "q", envelope.Message{ID: strconv.Itoa(i), Priority: uint8(i % 7)}, due[i])
					check(err)
					if i%(n/20) == 0 {
						time.Sleep(37 * time.Millisecond)
					}
				}
			} else {
				postponeAll(ctx, conn, pub, delays, due)
			}
			check(pub.Flush(ctx))
			check(conn.Close())

			time.Sleep(9 * year)
			synctest.Wait()
			if stored, _ := s.Messages("q"); len(stored) != n {
				t.Fatalf("%s: %d arrived", via, len(stored))
			}
			for i, at := range due {
				times := arrived[strconv.Itoa(i)]
				most := 126 * time.Millisecond
				if via == "Postpone" && delays[i] < time.Second {
					most = topology.Tier(delays[i]) - delays[i] + time.Millisecond
				}
				if len(times) != 1 || times[0].Before(at) || times[0].Sub(at) > most {
					t.Fatalf("%s: the delay of %v was due at %v, and arrived at %v", via, delays[i], at, times)
				}
			}
		})
	}
}

func postponeAll(ctx context.Context, conn *broker.Conn, pub *publisher.Publisher, delays []time.Duration, due []time.Time) {
	for i := range delays {
		_, err := pub.Send(ctx, "q", envelope.Message{ID: strconv.Itoa(i)})
		check(err)
	}
	check(pub.Flush(ctx))
	c, err := consumer.New(ctx, conn, consumer.Config{Queue: "q"})
	check(err)
	for i, delay := range delays {
		e, err := c.Next(ctx)
		check(err)
		due[i] = time.Now().Add(delay)
		check(e.Postpone(delay))
	}
	check(c.Close(ctx))
}

// A Publisher that remembered a deleted queue would grow with each name, and report a loss when one is used again.
func TestPublishAtForgetsADeletedQueue(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		ctx, s := t.Context(), server.New()
		defer s.Close()
		var log strings.Builder
		dial := func(context.Context, string, string) (net.Conn, error) { return s.Connect() }
		conn, err := broker.Dialer{NetDial: dial, Logger: slog.New(slog.NewTextHandler(&log, nil))}.Dial(ctx, "amqp://guest:guest@localhost")
		check(err)
		defer conn.Close()
		pub, err := publisher.New(ctx, conn, publisher.Config{})
		check(err)
		for range 2 {
			check(conn.DeclareQueue(ctx, "q", broker.QueueOptions{}))
			check(pub.PublishAt(ctx, "q", envelope.Message{}, time.Now().Add(time.Second)))
			time.Sleep(2 * time.Second)
			if stored, _ := s.Messages("q"); len(stored) != 1 {
				t.Fatalf("%d arrived", len(stored))
			}
			check(conn.DeleteQueue(ctx, "q", broker.DeleteQueueOptions{Force: true}))
		}
		check(conn.Close())
		synctest.Wait()
		if strings.Contains(log.String(), "was deleted") {
			t.Errorf("nothing was lost, but the log has:\n%s", &log)
		}
	})
}

func TestPublishAtRefuses(t *testing.T) {
	withFixture(t, func(t *testing.T, f fixture) {
		soon, big := time.Now().Add(time.Minute), envelope.Message{Headers: map[string]any{"big": strings.Repeat("x", 124_000)}}
		for _, c := range []struct {
			key  string
			m    envelope.Message
			at   time.Time
			want error
			text string
		}{
			{"q", envelope.Message{}, time.Now().AddDate(8, 0, 2), publisher.ErrInvalid, "more than 8 years"},
			{"q", envelope.Message{}, time.Unix(1<<50, 0), publisher.ErrInvalid, "more than 8 years"},
			{"q", envelope.Message{Headers: map[string]any{"BCC": []string{"other"}}}, soon, publisher.ErrInvalid, "a message for each key"},
			{"q", envelope.Message{Headers: map[string]any{"ackq-to": "other"}}, soon, publisher.ErrInvalid, "rename it"},
			{"q", big, soon, publisher.ErrInvalid, "move some to the body"},
			{"typo", envelope.Message{}, soon, publisher.ErrUnroutable, `declare queue "typo" first`},
			{"", envelope.Message{}, soon, publisher.ErrUnroutable, "the key is empty"},
		} {
			wantError(t, f.PublishAt(f.ctx, c.key, c.m, c.at), c.want, c.text)
			_, err := f.SendAt(f.ctx, c.key, c.m, c.at)
			wantError(t, err, c.want, c.text)
		}
		if _, err := f.broker.Messages(delay.QueueExit("typo").Name); err == nil {
			t.Error("a missing queue got a delay queue")
		}
		wantError(t, f.Publish(f.ctx, "q", big), nil, "")
		wantError(t, f.PublishAt(f.ctx, "q", envelope.Message{}, time.Now().AddDate(8, 0, 0)), nil, "")

		ended, cancel := context.WithCancel(f.ctx)
		cancel()
		wantError(t, f.PublishAt(ended, "other", envelope.Message{}, soon), publisher.ErrUnconfirmed, "not sent")
		check(f.Close(f.ctx))
		wantError(t, f.PublishAt(f.ctx, "q", envelope.Message{}, soon), publisher.ErrClosed, "")
	})
}

func TestATimeInThePastSendsAtOnce(t *testing.T) {
	withFixture(t, func(t *testing.T, f fixture) {
		for _, at := range []time.Time{{}, time.Now().Add(-time.Hour), time.Now()} {
			check(f.PublishAt(f.ctx, "q", envelope.Message{TTL: time.Hour}, at))
		}
		if stored, err := f.broker.Messages("q"); len(stored) != 3 || err != nil {
			t.Errorf("the queue has %d: %v", len(stored), err)
		}
		if _, err := f.broker.Messages("ackq.delay.dlq"); err == nil {
			t.Error("a delay queue was declared")
		}
	})
}

func TestTimeWithoutABrokerCountsTowardTheDelay(t *testing.T) {
	withFixture(t, func(t *testing.T, f fixture) {
		check(f.PublishAt(f.ctx, "q", envelope.Message{}, time.Now().Add(time.Minute))) // declares
		time.Sleep(time.Minute)
		f.broker.RefuseConnections(true)
		f.broker.DropConnections()
		at := time.Now().Add(time.Minute)
		r, err := f.SendAt(f.ctx, "q", envelope.Message{}, at)
		check(err)
		time.Sleep(20 * time.Second)
		f.broker.RefuseConnections(false)
		check(r.Wait(f.ctx))
		for want, until := range []time.Time{at.Add(-time.Millisecond), at.Add(time.Millisecond)} {
			time.Sleep(time.Until(until))
			synctest.Wait()
			if stored, _ := f.broker.Messages("q"); len(stored) != want+1 {
				t.Fatalf("at %v the queue has %d", time.Since(at), len(stored))
			}
		}
	})
}
