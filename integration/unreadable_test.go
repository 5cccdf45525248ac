package integration_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/prefetch"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

// An unreadableCase is a message that amqp091-go sends and cannot read back.
type unreadableCase struct {
	message amqp.Publishing
	cause   string
}

func unreadableNested(depth int) amqp.Table {
	deep := amqp.Table{}
	for range depth - 1 {
		deep = amqp.Table{"in": deep}
	}
	return deep
}

// unreadableCases start their header names with "x-", so that a stream keeps them.
func unreadableCases() []unreadableCase {
	many := amqp.Table{}
	for i := range 9000 {
		many["x-"+strconv.Itoa(i)] = true
	}
	cases := []unreadableCase{
		{amqp.Publishing{MessageId: "deep", Headers: amqp.Table{"x-deep": unreadableNested(40)}}, "nested more than 32 deep"},
		{amqp.Publishing{MessageId: "long", Headers: amqp.Table{"x-long": slices.Repeat([]any{true}, 9000)}}, "more than 8192 entries"},
		{amqp.Publishing{MessageId: "many", Headers: many}, "more than 8192 headers"},
	}
	for i := range cases {
		m := &cases[i].message
		m.Body, m.Type, m.DeliveryMode, m.Headers["a"] = []byte("body of "+m.MessageId), "order", amqp.Persistent, "b"
	}
	return cases
}

func (b *bed) publishUnreadable(queue string) []unreadableCase {
	b.t.Helper()
	cases := unreadableCases()
	for _, c := range cases {
		mq.Publish(b.t, "", queue, c.message)
	}
	return cases
}

func (b *bed) wantNoReconnect() {
	b.t.Helper()
	if n := b.conn.Status().Reconnects; n > 0 {
		b.t.Errorf("the Conn reconnected %d times", n)
	}
}

// wantLastErr waits for a LastErr that has all these parts.
func (b *bed) wantLastErr(status func() health.Status, parts ...string) {
	b.t.Helper()
	rig.Eventually(b.t, "LastErr has "+strings.Join(parts, ", "), func() bool {
		err := status().LastErr
		return err != nil && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(err.Error(), part) })
	})
}

func (b *bed) browseDead(cfg dlx.Config) (*dlx.Queue, []*dlx.Letter) {
	b.t.Helper()
	dead, err := dlx.New(b.ctx, b.conn, cfg)
	b.must(err)
	var letters []*dlx.Letter
	for l, err := range dead.Browse(b.ctx, dlx.Filter{}) {
		b.must(err)
		letters = append(letters, l)
	}
	return dead, letters
}

// wantUnreadableLetters checks that the dead letters of queue are the cases, in any order.
func (b *bed) wantUnreadableLetters(queue string, cases []unreadableCase) []*dlx.Letter {
	b.t.Helper()
	b.holds(queue+".dlq", len(cases))
	_, letters := b.browseDead(dlx.Config{Queue: queue})
	for _, c := range cases {
		i := slices.IndexFunc(letters, func(l *dlx.Letter) bool { return l.ID == c.message.MessageId })
		if i < 0 {
			b.t.Fatalf("%s is not among the %d letters", c.message.MessageId, len(letters))
		}
		if l := letters[i]; !l.Unreadable || !strings.Contains(l.Error, c.cause) || l.Queue != queue ||
			!bytes.Equal(l.Body, c.message.Body) || l.Type != "order" || l.Headers["a"] != "b" {
			b.t.Errorf("%s: unreadable %t, error %q, queue %q, body %q, type %q, header %v", l.ID, l.Unreadable, l.Error, l.Queue, l.Body, l.Type, l.Headers["a"])
		}
	}
	return letters
}

func TestUnreadableMessagesAreParkedWhole(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		for _, keyed := range []bool{false, true} {
			b := newBed(t, b.kind)
			if keyed {
				b.cfg.Key = func(*envelope.Envelope) string { return "one" }
			}
			var seen rig.Ledger
			other := newBed(t, b.kind)
			other.conn = b.conn
			other.run(acker(&seen))
			w := b.run(acker(&seen))
			b.await(w.Consumer, health.Subscribed)
			mq.Delete(t, b.dlq) // a classic queue would now drop what is rejected

			cases := b.publishUnreadable(b.queue)
			seen.Sent(slices.Concat(mq.Fill(t, b.queue, 20), mq.Fill(t, other.queue, 20))...)
			seen.Wait(t)
			b.wantLastErr(w.Status, b.queue, `"many"`, "more than 8192 headers")
			b.logged("id=deep")
			// Each letter is unreadable for the same cause as before, so the broker has its headers still.
			b.wantUnreadableLetters(b.queue, cases)
			if s := w.Status(); seen.Distinct() != 40 || s.DeadLettered != 3 || s.Dropped != 0 {
				t.Errorf("%d were handled, with counters %+v", seen.Distinct(), s.Counters)
			}
			b.wantNoReconnect()
		}
	})
}

func TestUnreadableMessageGoesToAnExchangeOfTheUsers(t *testing.T) {
	t.Parallel()
	b, exchange, parking := newBed(t, "quorum"), mq.Exchange(t), mq.Queue(t)
	b.must(b.conn.DeclareExchange(b.ctx, exchange, broker.ExchangeOptions{Type: broker.Fanout}))
	b.must(b.conn.DeclareQueue(b.ctx, parking, broker.QueueOptions{NoDeadLetter: true, Bindings: []broker.Binding{{Exchange: exchange}}}))
	b.cfg.QueueOptions.DeadLetterExchange = exchange
	b.run(acker(new(rig.Ledger)))
	b.holds(parking, len(b.publishUnreadable(b.queue)))
}

func TestUnreadableMessageIsHeldWhereItCouldBeLost(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.QueueOptions.NoDeadLetter = true
		b.fill(0)
		cases := b.publishUnreadable(b.queue)
		var seen rig.Ledger
		seen.Sent(mq.Fill(t, b.queue, 50)...)
		w := b.run(acker(&seen))
		seen.Wait(t)
		b.wantLastErr(w.Status, b.queue, `"many"`, "unacked")
		b.must(w.stop(t))
		b.holds(b.queue, len(cases))
		if seen.Distinct() != 50 {
			t.Errorf("%d were handled", seen.Distinct())
		}

		b.cfg.Prefetch = prefetch.Fixed(len(cases))
		w = b.run(acker(&seen))
		b.await(w.Consumer, health.Stalled)
		b.must(w.stop(t))
		b.holds(b.queue, len(cases))

		// The operator's way past them.
		held, err := dlx.New(b.ctx, b.conn, dlx.Config{Queue: "-", DeadLetterQueue: b.queue})
		b.must(err)
		n, err := held.Purge(b.ctx, dlx.Filter{AllQueues: true, AllowHeaderLoss: true, Match: func(l *dlx.Letter) bool { return l.Unreadable }})
		if n != len(cases) || err != nil {
			t.Errorf("purged %d: %v", n, err)
		}
		b.wantNoReconnect()
	})
}

// wantUnreadableHeld checks that unreadable messages wait, for that reason, from when
// block makes Q.dlq unusable until unblock, and are then parked.
func (b *bed) wantUnreadableHeld(reason string, block func() (unblock func())) {
	t := b.t
	t.Helper()
	var seen rig.Ledger
	w := b.run(acker(&seen))
	b.await(w.Consumer, health.Subscribed)
	unblock := block()

	cases := b.publishUnreadable(b.queue)
	seen.Sent(mq.Fill(t, b.queue, 20)...)
	seen.Wait(t)
	if s := w.Status(); s.DeadLettered != 0 || s.Err == nil || !strings.Contains(s.Err.Error(), reason) {
		t.Fatalf("%d were dead-lettered, and Err is %v", s.DeadLettered, s.Err)
	}
	unblock()
	b.wantUnreadableLetters(b.queue, cases)
	rig.Eventually(t, "all is well", func() bool { return w.Status().Err == nil })
}

func TestUnreadableMessageWaitsForItsDeadLetterQueue(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.wantUnreadableHeld("cannot be declared", func() func() {
		mq.Delete(t, b.dlq)
		other := mq.Channel(t)
		_, err := other.QueueDeclare(b.dlq, false, false, true, false, nil) // exclusive, so nobody else can declare it
		b.must(err)
		return func() {
			_, err := other.QueueDelete(b.dlq, false, false, false)
			b.must(err)
		}
	})
}

// A quorum queue can be declared while it is down or still starting, and a classic
// queue drops the dead letters that it does not take.
func TestUnreadableMessageWaitsForADeadLetterQueueThatIsDown(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.wantUnreadableHeld("stays unacked", func() func() {
		b.quorumServer("stop", b.dlq)
		return func() { b.quorumServer("restart", b.dlq) }
	})
	b.wantNoReconnect()
}

func TestUnreadableMessageIsParkedIfItsDeadLetterQueueMayNotBeChecked(t *testing.T) {
	t.Parallel()
	for _, lacking := range []string{"permission", "connection"} {
		t.Run(lacking, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, "classic")
			user, read, own := mq.AddUser(t, "pw"), ".*", b.conn
			if lacking == "permission" {
				read = `^(?!.*\.dlq$)`
			}
			mq.SetPermissions(t, mq.Vhost(t), user, ".*", ".*", read)
			b.conn = b.dial(mq.URLFor(t, user, "pw", mq.Vhost(t)))
			w := b.run(acker(new(rig.Ledger)))
			b.await(w.Consumer, health.Subscribed)
			if lacking == "connection" {
				mq.Ctl(t, "set_user_limits", user, `{"max-connections": 0}`)
			}
			b.conn = own
			b.wantUnreadableLetters(b.queue, b.publishUnreadable(b.queue))
		})
	}
}

func TestManyUnreadableMessagesAreAllParked(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.fill(0)
		mq.Publish(t, "", b.queue, slices.Repeat([]amqp.Publishing{unreadableCases()[0].message}, 100)...)
		w := b.run(acker(new(rig.Ledger)))
		b.holds(b.dlq, 100)
		b.must(w.stop(t))
		b.left(0, 100)
	})
}

func TestUnreadableMessageInAutoMode(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.cfg.Acking = acking.Auto
		var seen rig.Ledger
		b.run(acker(&seen))
		cases := b.publishUnreadable(b.queue)
		seen.Sent(mq.Fill(t, b.queue, 20)...)
		seen.Wait(t)
		b.wantUnreadableLetters(b.queue, cases)

		b.cfg.Queue, b.cfg.QueueOptions.NoDeadLetter = mq.Queue(t), true
		w := b.run(acker(&seen))
		b.publishUnreadable(b.cfg.Queue)
		rig.Eventually(t, "they count as dropped", func() bool { return w.Status().Dropped == int64(len(cases)) })
		if seen.Distinct() != 20 {
			t.Errorf("%d were handled", seen.Distinct())
		}
		b.wantNoReconnect()
	})
}

func TestUnreadableMessageAmongTheSuspects(t *testing.T) {
	t.Parallel()
	b := newBed(t, "quorum")
	var seen rig.Ledger
	w := b.run(acker(&seen))
	b.await(w.Consumer, health.Subscribed)
	b.must(w.stop(t))
	cases := b.publishUnreadable(b.queue + ".suspects")
	b.run(acker(&seen))
	b.wantUnreadableLetters(b.queue, cases)
	if seen.Distinct() != 0 {
		t.Errorf("%d were handled", seen.Distinct())
	}
	b.wantNoReconnect()
}

func TestUnreadableMessageInAStream(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.fill(1)
	cases := c.publishUnreadable(c.queue)
	c.fill(1)
	c.cfg.From = stream.First()
	for _, mode := range []acking.Mode{acking.Auto, acking.Manual} {
		c.cfg.Acking, c.cfg.Store = mode, nil
		r := c.reader()
		for _, want := range []string{"0", "1"} {
			e, err := r.Next(c.ctx)
			if c.must(err); e.ID != want {
				t.Fatalf("got message %q, want %q", e.ID, want)
			}
			c.must(e.Ack())
		}
		c.wantLastErr(r.Status, c.queue, "offset 3", `"many"`, "more than 8192 headers")
		rig.Eventually(t, "the position is at the end", func() bool { return r.Progress()[0].Position == 4 })
		c.must(r.Close(c.ctx))
	}
	for _, l := range c.wantUnreadableLetters(c.queue+"@ungrouped", cases) {
		if l.Stream != c.queue || l.Offset < 1 || l.Offset > 3 || cases[l.Offset-1].message.MessageId != l.ID {
			t.Errorf("%s is said to be at offset %d of %q", l.ID, l.Offset, l.Stream)
		}
	}
	c.wantNoReconnect()
}

func TestUnreadableLettersStayUnlessHeaderLossIsAllowed(t *testing.T) {
	rig.EachQueueType(t, func(t *testing.T, kind string) {
		s := dlxSetup(t, kind)
		for _, c := range unreadableCases() {
			mq.Publish(t, "", s.dlq, c.message)
		}
		unreadable := []string{"deep", "long", "many"}
		ids := s.park(4)
		s.wantN(s.dead.Count, dlx.Filter{}, 7)
		for _, l := range s.browse(dlx.Filter{}) {
			line, err := json.Marshal(l)
			s.must(err)
			var back dlx.Letter
			if s.must(json.Unmarshal(line, &back)); back.Unreadable != slices.Contains(unreadable, l.ID) {
				t.Errorf("the export of %s has Unreadable %t", l.ID, back.Unreadable)
			}
		}

		for _, op := range []func(context.Context, dlx.Filter) (int, error){s.dead.Replay, s.dead.Purge} {
			if n, err := op(s.ctx, dlx.Filter{Limit: 2}); n != 2 || !errors.Is(err, dlx.ErrUnreadable) || !strings.Contains(err.Error(), `"deep"`) {
				t.Fatalf("got %d, %v", n, err)
			}
		}
		s.wantMessages(s.queue, ids[:2])
		s.wantLetters(dlx.Filter{}, unreadable)

		s.wantN(s.dead.Replay, dlx.Filter{AllowHeaderLoss: true}, 3)
		for _, d := range mq.Take(t, s.queue, 3) { // with plain amqp091-go
			if d.Headers["a"] != "b" || string(d.Body) != "body of "+d.MessageId || field.Unreadable(d.Headers) != nil {
				t.Errorf("%s came back with body %q and header %v", d.MessageId, d.Body, d.Headers["a"])
			}
		}
		s.wantReady(s.dlq, 0)
	})
}

// The broker takes a header frame of up to frame_max, and then adds to it.
func TestHeadersThatOutgrowTheirFrameAreRead(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		b.fill(0)
		sizes := map[string]int{}
		for id, frame := range map[string]int{"fits": 131000, "full": 131072 + 8} {
			m := amqp.Publishing{MessageId: id, Expiration: "0", Headers: amqp.Table{"big": ""}, Body: make([]byte, 300_000)}
			sizes[id] = frame - field.FrameSize(&m)
			m.Headers["big"] = strings.Repeat("x", sizes[id])
			mq.Publish(t, "", b.queue, m)
		}
		whole := func(m *envelope.Message) {
			if big, _ := m.Headers["big"].(string); len(big) != sizes[m.ID] || len(m.Body) != 300_000 {
				t.Errorf("%s has a header of %d bytes and a body of %d", m.ID, len(big), len(m.Body))
			}
		}
		b.holds(b.dlq, 2) // expired, and with x-death
		dead, letters := b.browseDead(dlx.Config{Queue: b.queue})
		for _, l := range letters {
			if whole(&l.Message); l.Unreadable || l.Reason != dlx.Expired {
				t.Errorf("%s: unreadable %t, reason %q", l.ID, l.Unreadable, l.Reason)
			}
		}

		mq.Delete(t, b.queue) // so that the broker returns the copies
		if n, err := dead.Replay(b.ctx, dlx.Filter{}); n != 0 || !errors.Is(err, publisher.ErrUnroutable) {
			t.Fatalf("replayed %d: %v", n, err)
		}
		c := b.consumer()
		if n, err := dead.Replay(b.ctx, dlx.Filter{}); n != 2 || err != nil {
			t.Fatalf("replayed %d: %v", n, err)
		}
		for range 2 {
			e := b.next(c)
			whole(&e.Message)
			b.must(e.DeadLetter(errBoom))
		}
		b.holds(b.dlq, 2)
		b.wantNoReconnect()
	})
}

// A typeLConn turns the header "wide" from type 'l' into 'L', which some clients
// write for a 64-bit integer, and amqp091-go neither writes nor reads.
type typeLConn struct{ net.Conn }

func (c typeLConn) Write(p []byte) (int, error) {
	return c.Conn.Write(bytes.ReplaceAll(p, []byte("\x04widel"), []byte("\x04wideL")))
}

func TestOddButReadableHeadersReachTheHandler(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		c := b.consumer()
		raw, err := amqp.DialConfig(mq.URL(t), amqp.Config{Dial: func(network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(b.ctx, network, addr)
			return typeLConn{conn}, err
		}})
		b.must(err)
		defer func() { _ = raw.Close() }()
		ch, err := raw.Channel()
		b.must(err)
		b.must(ch.PublishWithContext(b.ctx, "", b.queue, false, false, amqp.Publishing{Headers: amqp.Table{
			"wide": int64(-1) << 40, "deep": unreadableNested(32), "long": slices.Repeat([]any{true}, 8192),
			"ackq-unreadable": "only the socket may say so",
		}}))
		if e := b.next(c); e.Headers["wide"] != int64(-1)<<40 || len(e.Headers) != 3 {
			t.Errorf("got %d headers, with wide = %v", len(e.Headers), e.Headers["wide"])
		}
		b.wantNoReconnect()
	})
}
