package integration_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/publisher"
)

func TestSendKeepsOrderAcrossCuts(t *testing.T) {
	t.Parallel()
	pubEachType(t, func(t *testing.T, f pubFixture) {
		ctx := dialCtx(t, rig.Timeout)
		var ids []string
		var receipts []*publisher.Receipt
		for i := range 1500 {
			if i%500 == 250 {
				dialMust(t, receipts[i-200].Wait(ctx))
				f.proxy.Cut()
			}
			ids = append(ids, strconv.Itoa(i))
			receipts = append(receipts, f.send(t, f.queue, envelope.Message{ID: ids[i]}))
		}
		dialMust(t, f.Close(ctx))
		for _, r := range receipts {
			dialMust(t, r.Wait(ctx))
		}
		pubWantDistinct(t, f.queue, ids)
	})
}

func TestALostConfirm(t *testing.T) {
	t.Parallel()
	pubEachType(t, func(t *testing.T, f pubFixture) {
		ctx := dialCtx(t, rig.Timeout)
		f.proxy.Stall(proxy.ToClient)
		hurried, giveUp := context.WithCancel(ctx)
		published := dialAsync(func() error { return f.Publish(hurried, f.queue, envelope.Message{ID: "given up"}) })
		f.written(t, 1)
		body := []byte("as sent")
		kept := f.send(t, f.queue, envelope.Message{ID: "kept", Body: body})
		copy(body, "changed")
		pubWantIDs(t, f.queue, "given up", "kept")

		giveUp()
		err := rig.Receive(t, "Publish", published)
		if pubWant(t, err, publisher.ErrUnconfirmed); !errors.Is(err, context.Canceled) {
			t.Errorf("%v lacks the context's error", err)
		}
		pubWant(t, kept.Wait(hurried), publisher.ErrUnconfirmed)

		f.proxy.Cut()
		pubWant(t, f.Publish(ctx, mq.Queue(t), envelope.Message{}), publisher.ErrUnroutable)
		pubWant(t, kept.Wait(ctx), nil)
		if d := mq.Take(t, f.queue, 1)[0]; d.MessageId != "kept" || string(d.Body) != "as sent" {
			t.Errorf("%q was resent with body %q", d.MessageId, d.Body)
		}
	})
}

func TestPublishSurvivesACutAtEachStep(t *testing.T) {
	t.Parallel()
	f := pubSetup(t, "classic", publisher.Config{})
	f.proxy.CutOn(proxy.Channel, proxy.ChannelOpen)
	f.proxy.CutOn(proxy.Confirm, proxy.ConfirmSelect)
	last := f.proxy.CutOn(proxy.Basic, proxy.BasicPublish)
	pubAll(t, pubNew(t, f.conn, publisher.Config{}), f.queue, "through")
	rig.Receive(t, "the last cut", last)
	pubWantIDs(t, f.queue, "through")
}

func TestInFlightIsBounded(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ limit, body, fit int }{
		"by count": {limit: 5, fit: 5},
		"by bytes": {body: 15 << 20, fit: 4},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := pubSetup(t, "classic", publisher.Config{MaxInFlight: c.limit})
			f.proxy.Stall(proxy.Both)
			m := envelope.Message{Body: make([]byte, c.body)}
			for range c.fit {
				f.send(t, f.queue, m)
			}
			_, err := f.Send(dialCtx(t, dialBrief), f.queue, m)
			pubWant(t, err, publisher.ErrUnconfirmed)
			dialWantErr(t, err, "it was not sent")
			if c.body == 0 {
				f.proxy.Resume()
				pubAll(t, f.Publisher, f.queue, "room again")
			}
		})
	}
}

// These are not parallel, so that they can count goroutines.
func TestPublisherShutdown(t *testing.T) {
	stuck := envelope.Message{Body: make([]byte, 15<<20)} // more than the sockets hold
	closeBy := func(t *testing.T, f pubFixture, d time.Duration) error {
		t.Helper()
		ctx := dialCtx(t, d)
		return dialOnTime(t, "Close", func() error { return f.Close(ctx) })
	}
	for name, scenario := range map[string]func(*testing.T, context.Context, pubFixture){
		"waits for confirms": func(t *testing.T, ctx context.Context, f pubFixture) {
			f.proxy.Stall(proxy.Both)
			r := f.send(t, f.queue, envelope.Message{})
			closed := dialAsync(func() error { return f.Close(ctx) })
			pubWant(t, f.Publish(ctx, f.queue, envelope.Message{}), publisher.ErrClosed)
			f.proxy.Resume()
			dialMust(t, errors.Join(rig.Receive(t, "Close", closed), r.Wait(dialCtx(t, 0)), f.Close(ctx)))
			rig.Eventually(t, "the channel is closed", func() bool { return f.proxy.Sent(proxy.Channel, proxy.ChannelClose) == 1 })
		},
		"idle, with no time": func(t *testing.T, ctx context.Context, f pubFixture) {
			dialMust(t, errors.Join(closeBy(t, f, 0), pubNew(t, f.conn, publisher.Config{}).Close(ctx)))
		},
		"during an outage": func(t *testing.T, ctx context.Context, f pubFixture) {
			f.proxy.Refuse(true)
			f.proxy.Cut()
			r := f.send(t, f.queue, envelope.Message{})
			rig.Eventually(t, "both sockets have tried again", func() bool { return f.proxy.Refused() >= 6 })
			err := closeBy(t, f, dialBrief)
			pubWant(t, err, publisher.ErrUnconfirmed)
			dialWantErr(t, err, "1 in flight", "not connected")
			pubWant(t, r.Wait(ctx), publisher.ErrUnconfirmed)
		},
		"after Publish gave up": func(t *testing.T, _ context.Context, f pubFixture) {
			f.proxy.Stall(proxy.Both)
			pubWant(t, f.Publish(dialCtx(t, dialBrief), f.queue, envelope.Message{}), publisher.ErrUnconfirmed)
			dialMust(t, closeBy(t, f, rig.Timeout))
		},
		"stuck in a write": func(t *testing.T, ctx context.Context, f pubFixture) {
			f.proxy.Stall(proxy.Both)
			r := f.send(t, f.queue, stuck)
			f.written(t, 1)
			waiting := dialAsync(func() error { return f.Publish(ctx, f.queue, envelope.Message{}) })
			pubWant(t, closeBy(t, f, dialBrief), publisher.ErrUnconfirmed)
			pubWant(t, dialOnTime(t, "Wait", func() error { return r.Wait(ctx) }), publisher.ErrUnconfirmed)
			pubWant(t, dialOnTime(t, "the wait for room", func() error { return <-waiting }), publisher.ErrClosed)
		},
		"the Conn goes first": func(t *testing.T, ctx context.Context, f pubFixture) {
			f.proxy.Stall(proxy.Both)
			r := f.send(t, f.queue, stuck)
			f.written(t, 1)
			dialMust(t, dialOnTime(t, "Conn.Close", f.conn.Close))
			pubWant(t, r.Wait(ctx), publisher.ErrUnconfirmed)
			pubWant(t, f.Publish(ctx, f.queue, envelope.Message{}), publisher.ErrClosed)
			pubWant(t, closeBy(t, f, rig.Timeout), publisher.ErrUnconfirmed)
			if _, err := publisher.New(ctx, f.conn, publisher.Config{}); !errors.Is(err, broker.ErrClosed) {
				t.Errorf("New returned %v, want ErrClosed", err)
			}
		},
	} {
		mq.Exists(t, "-") // the rig's own connection is no leak
		before := goleak.IgnoreCurrent()
		if t.Run(name, func(t *testing.T) {
			scenario(t, dialCtx(t, rig.Timeout), pubSetup(t, "classic", publisher.Config{MaxInFlight: 1}))
		}) {
			goleak.VerifyNone(t, before)
		}
	}
}

func TestPublisherDuringAMemoryAlarm(t *testing.T) {
	f, ctx := pubSetup(t, "quorum", publisher.Config{}), dialCtx(t, 2*rig.Timeout)
	patient := pubNew(t, f.conn, publisher.Config{})
	doomed := pubSetup(t, "classic", publisher.Config{})
	backlog := mq.Queue(t)
	mq.Declare(t, backlog, "classic", nil)
	mq.Fill(t, backlog, 1)
	lift := mq.Alarm(t)

	m := envelope.Message{Body: make([]byte, 1<<20)}
	doomed.send(t, doomed.queue, envelope.Message{Body: make([]byte, 15<<20)})
	f.send(t, f.queue, m)
	rig.Eventually(t, "the block shows", func() bool { return f.conn.Status().Blocked != "" })
	held, err := patient.Send(ctx, f.queue, envelope.Message{})
	dialMust(t, err)
	before := runtime.NumGoroutine()
	for range 100 { // fills the socket, and then the window
		err := dialOnTime(t, "Publish", func() error { return f.Publish(dialCtx(t, 5*time.Millisecond), f.queue, m) })
		pubWant(t, err, publisher.ErrUnconfirmed)
		dialWantErr(t, err, "blocked")
	}
	if grown := runtime.NumGoroutine() - before; grown > 20 {
		t.Errorf("100 publishes left %d goroutines", grown)
	}
	pubWant(t, dialOnTime(t, "Close", func() error { return f.Close(dialCtx(t, dialBrief)) }), publisher.ErrUnconfirmed)
	dialMust(t, dialOnTime(t, "Conn.Close", doomed.conn.Close))
	dialMust(t, dialOnTime(t, "the consuming socket", func() error {
		return f.conn.WithChannel(ctx, func(ch *amqp.Channel) error {
			d, _, err := ch.Get(backlog, false)
			return errors.Join(err, d.Ack(false), ch.Qos(1, 0, false))
		})
	}))

	lift()
	dialMust(t, held.Wait(ctx))
	rig.Eventually(t, "the block is over", func() bool { return f.conn.Status().Blocked == "" })
}

func TestPublisherRidesOutAKill(t *testing.T) {
	ctx := dialCtx(t, 3*rig.Timeout)
	fixtures := []pubFixture{pubSetup(t, "classic", publisher.Config{}), pubSetup(t, "quorum", publisher.Config{})}
	abandoned := pubSetup(t, "quorum", publisher.Config{})
	var ids []string
	var receipts []*publisher.Receipt
	for i := range 1500 {
		if i == 1000 {
			dialMust(t, receipts[200].Wait(ctx))
			mq.Kill(t)
		}
		ids = append(ids, strconv.Itoa(i))
		for _, f := range append(fixtures, abandoned) {
			r, err := f.Send(ctx, f.queue, envelope.Message{ID: ids[i]})
			dialMust(t, err)
			if f != abandoned {
				receipts = append(receipts, r)
			}
		}
	}
	pubWant(t, dialOnTime(t, "Close", func() error { return abandoned.Close(dialCtx(t, dialBrief)) }), publisher.ErrUnconfirmed)
	dialMust(t, dialOnTime(t, "Conn.Close", abandoned.conn.Close))

	mq.Start(t)
	for _, r := range receipts {
		dialMust(t, r.Wait(ctx))
	}
	for _, f := range fixtures {
		pubWantDistinct(t, f.queue, ids)
	}
}
