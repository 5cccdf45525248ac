package integration_test

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/stream/native"
)

// contents returns the IDs in a plain stream, as AMQP reads them.
func (c *creek) contents() (ids []string) {
	c.t.Helper()
	own := *c
	own.cfg, own.sent = stream.Config{Stream: c.queue}, -1
	own.fill(1)
	r := own.reader()
	for {
		e := c.take(r, 1)[0]
		if c.ack(e); e.ID == "-1" {
			return ids
		}
		ids = append(ids, e.ID)
	}
}

func (c *creek) contains(n int) {
	c.t.Helper()
	got := c.contents()
	for i, id := range got {
		if id != strconv.Itoa(i) {
			c.t.Fatalf("the stream has message %s in place %d", id, i)
		}
	}
	if len(got) != n {
		c.t.Fatalf("the stream has %d messages, want %d", len(got), n)
	}
}

func (c *creek) send(pub *stream.Publisher, n int) {
	c.t.Helper()
	for range n {
		_, err := pub.Send(c.ctx, "", envelope.Message{ID: strconv.Itoa(c.sent)})
		c.must(err)
		c.sent++
	}
}

func (c *creek) fails(err, with error, text string) {
	c.t.Helper()
	if c.says(err, text); !errors.Is(err, with) {
		c.t.Errorf("%v is not %v", err, with)
	}
}

func TestNativeResendIsStoredOnce(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	pub := c.publisher("")
	c.cfg.Transport = nil
	witness := c.reader()
	for range 3 {
		c.send(pub, 1)
		c.must(pub.Flush(c.ctx))
		c.streamProxy.Stall(proxy.ToClient)
		c.send(pub, 200)
		c.ack(c.take(witness, 201)...) // so they are stored, and not confirmed
		c.streamProxy.Stall(proxy.ToBroker)
		c.send(pub, 50) // and these are not stored
		c.streamProxy.Cut()
		c.streamProxy.Resume()
		c.must(pub.Flush(c.ctx))
		c.ack(c.take(witness, 50)...)
	}
	c.must(pub.Close(c.ctx))
	c.contains(c.sent)
}

func TestNativePublishFromManyGoroutinesThroughCuts(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	pub := c.publisher("")
	const callers, each = 16, 100
	var calls sync.WaitGroup
	for caller := range callers {
		calls.Go(func() {
			for i := range each {
				if err := pub.Publish(c.ctx, "", envelope.Message{ID: strconv.Itoa(caller*each + i)}); err != nil {
					t.Error(err)
				}
				if caller == 0 && i%10 == 0 {
					c.streamProxy.Cut()
				}
			}
		})
	}
	calls.Wait()
	c.must(pub.Close(c.ctx))
	if got := c.contents(); len(got) != callers*each || len(slices.Compact(slices.Sorted(slices.Values(got)))) != len(got) {
		t.Errorf("the stream has %d messages, want %d different ones", len(got), callers*each)
	}
}

func TestNativeSequenceIsStoredOnceAcrossRestarts(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	send := func(pub *stream.Publisher, id int) *publisher.Receipt {
		receipt, err := pub.SendSequence(c.ctx, int64(10*id+1), "", envelope.Message{ID: strconv.Itoa(id)})
		c.must(err)
		return receipt
	}
	var pub *stream.Publisher
	for _, run := range [][2]int{{0, 100}, {40, 150}, {0, 150}} {
		pub = c.publisher("ledger")
		for id := run[0]; id < run[1]; id++ {
			send(pub, id)
		}
		c.must(pub.Flush(c.ctx))
	}
	c.must(send(pub, 149).Wait(c.ctx)) // as after ErrUnconfirmed
	c.fails(send(pub, 7).Wait(c.ctx), publisher.ErrInvalid, "71 comes after 1491")
	c.must(pub.Publish(c.ctx, "", envelope.Message{ID: "150"})) // which has numbers of its own
	c.must(send(pub, 151).Wait(c.ctx))
	other, err := c.publisher("other").SendSequence(c.ctx, 1, "", envelope.Message{ID: "152"})
	c.must(errors.Join(err, other.Wait(c.ctx)))
	c.contains(153)

	_, err = pub.SendSequence(c.ctx, 0, "", envelope.Message{})
	c.fails(err, publisher.ErrInvalid, "count from 1")
	_, err = c.publisher("").SendSequence(c.ctx, 1, "", envelope.Message{})
	c.fails(err, publisher.ErrInvalid, "PublisherConfig.Producer")
	_, err = stream.NewPublisher(c.ctx, c.conn, stream.PublisherConfig{Stream: c.queue, Producer: "ledger"})
	c.says(err, "needs a PublisherConfig.Transport")
}

func TestNativeMessageThatIsTooLargeFailsAlone(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	pub := c.publisher("")
	c.send(pub, 3)
	large, err := pub.Send(c.ctx, "", envelope.Message{Body: make([]byte, 1<<20)})
	c.must(err)
	c.send(pub, 3)
	c.must(pub.Publish(c.ctx, "", envelope.Message{ID: "6", Body: make([]byte, 1<<20-100)}))
	c.fails(large.Wait(c.ctx), publisher.ErrRefused, "stream.frame_max")
	c.fails(pub.Flush(c.ctx), publisher.ErrRefused, large.ID())
	c.contains(7)
}

func TestNativePublisherKeepsChunksSmall(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	pub := c.publisher("")
	c.send(pub, 1)
	c.must(pub.Flush(c.ctx))
	c.streamProxy.Stall(proxy.ToClient)
	for ; c.sent < 25; c.sent++ {
		_, err := pub.Send(c.ctx, "", envelope.Message{ID: strconv.Itoa(c.sent), Body: make([]byte, 512<<10)})
		c.must(err)
	}
	c.cfg.Transport = nil
	c.take(c.reader(), 9)
	if got := c.streamProxy.Traffic().BytesToBroker; got > 5<<20 {
		t.Errorf("it has sent %d bytes with no confirm", got)
	}
	c.streamProxy.Resume()
	c.must(pub.Flush(c.ctx))
	c.contains(25)
}

func TestNativePublishSaysWhyItWaits(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	pub := c.publisher("")
	c.streamProxy.Refuse(true)
	c.send(pub, 2)
	c.logged("cannot publish")
	brief, cancel := context.WithTimeout(c.ctx, 10*time.Millisecond)
	defer cancel()
	c.fails(pub.Publish(brief, "", envelope.Message{ID: "abandoned"}), publisher.ErrUnconfirmed, "rabbitmq-plugins enable rabbitmq_stream")
	c.streamProxy.Refuse(false)
	c.must(pub.Flush(c.ctx))
	c.contains(2)

	c.streamProxy.Stall(proxy.Both)
	receipt, err := pub.Send(c.ctx, "", envelope.Message{})
	c.must(errors.Join(err, c.cfg.Transport.(*native.Transport).Close()))
	rig.Receive(t, "the outcome", receipt.Done())
	c.fails(receipt.Wait(c.ctx), publisher.ErrUnconfirmed, "the Transport is closed")
	c.fails(pub.Publish(c.ctx, "", envelope.Message{}), publisher.ErrClosed, "closed")
	c.fails(pub.Close(c.ctx), publisher.ErrUnconfirmed, "1 in flight")
}

func TestNativeUserWithoutPermissionIsTold(t *testing.T) {
	c := newNativeCreek(t, stream.Options{})
	c.fill(1)
	user := mq.AddUser(t, "s3cret")
	mq.SetPermissions(t, mq.Vhost(t), user, "", "", "^(?!"+regexp.QuoteMeta(c.queue)+")")
	c.cfg.Transport = c.dialNative(native.Dialer{Timeout: rig.Timeout, Credentials: func(context.Context) (string, string, error) { return user, "s3cret", nil }}, mq.StreamURL(t))
	c.fails(c.publisher("").Publish(c.ctx, "", envelope.Message{}), publisher.ErrRefused, "may not write")
	_, err := stream.New(c.ctx, c.conn, c.cfg)
	c.says(err, "read permission")
	c.store.kept[c.queue] = -1 // so that New has nothing to look up
	r := c.reader()
	go func() { _, _ = r.Next(c.ctx) }()
	if c.logged("read permission"); c.logs.Count("s3cret") > 0 {
		t.Error("the password is in the log")
	}
}
