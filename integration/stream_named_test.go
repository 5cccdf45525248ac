package integration_test

import (
	"errors"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	streamclient "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

// namedSuperStream has the broker make one, as for add_super_stream --binding-keys.
func (b *bed) namedSuperStream(keys ...string) string {
	b.t.Helper()
	name := mq.Exchange(b.t)
	b.must(b.official().DeclareSuperStream(name, streamclient.NewBindingsOptions(keys)))
	b.cleanUpNamed(name, keys...)
	return name
}

func (b *bed) cleanUpNamed(name string, keys ...string) {
	b.t.Cleanup(func() {
		ch := mq.Channel(b.t)
		for _, key := range keys {
			mq.Delete(b.t, name+"-"+key)
			b.must(ch.ExchangeDelete(name+"-"+key+"@g.started", false, false))
		}
		for _, owner := range []string{name + "@ungrouped", name + "@g"} {
			mq.Delete(b.t, owner+".dlq")
			b.must(ch.ExchangeDelete(owner+".dlx", false, false))
		}
	})
}

// newNamedCreek lays the partitions eu and us out over AMQP, so that any broker will do.
func newNamedCreek(t *testing.T) *creek {
	t.Parallel()
	c := &creek{bed: newBed(t, "stream")}
	c.queue = mq.Exchange(t)
	c.cfg.Stream = c.queue
	c.pickTransport()
	c.cleanUpNamed(c.queue, "eu", "us")
	ch := mq.Channel(t)
	c.must(ch.ExchangeDeclare(c.queue, "direct", true, false, false, false, amqp.Table{"x-super-stream": true}))
	for i, key := range []string{"eu", "us"} {
		mq.Declare(t, c.queue+"-"+key, "stream", nil)
		c.must(ch.QueueBind(c.queue+"-"+key, key, c.queue, false, amqp.Table{"x-stream-partition-order": int64(i)}))
	}
	return c
}

func (c *creek) nothingWasAdded() {
	c.t.Helper()
	for _, suffix := range []string{"", "-0", "-1", "-2", "-uk"} {
		if mq.Exists(c.t, c.queue+suffix) {
			mq.Delete(c.t, c.queue+suffix)
			c.t.Errorf("%s has been declared", c.queue+suffix)
		}
	}
}

func TestNamedPartitionsAreRefusedWithoutTheirKeys(t *testing.T) {
	c := newNamedCreek(t)
	defer c.nothingWasAdded()
	for _, partitions := range []int{0, 2, 3} {
		c.refuses(partitions, false, "Options.BindingKeys")
		c.refuses(partitions, true, "Options.BindingKeys")
		dialWantErr(t, stream.Declare(c.ctx, c.conn, c.queue, stream.Options{Partitions: partitions}), "Options.BindingKeys")
	}
	c.cfg.Options.BindingKeys = []string{"eu", "uk"}
	_, reading := stream.New(c.ctx, c.conn, c.cfg)
	_, publishing := stream.NewPublisher(c.ctx, c.conn, stream.PublisherConfig{Transport: c.cfg.Transport, Stream: c.queue, Options: c.cfg.Options})
	for _, err := range []error{reading, publishing} {
		if dialWantErr(t, err, c.queue+"-uk"); !errors.Is(err, broker.ErrNotFound) {
			t.Errorf("a wrong key gave %v", err)
		}
	}
}

func TestNamedPartitionsAreReadAndWrittenByTheirKeys(t *testing.T) {
	c := newNamedCreek(t)
	defer c.nothingWasAdded()
	c.cfg.Options.BindingKeys = []string{"eu", "us"}
	pub, err := stream.NewPublisher(c.ctx, c.conn, stream.PublisherConfig{Transport: c.cfg.Transport, Stream: c.queue, Options: c.cfg.Options})
	c.must(err)
	r := c.reader()
	for i, key := range c.cfg.Options.BindingKeys {
		c.must(pub.Publish(c.ctx, key, envelope.Message{}))
		e := c.take(r, 1)[0]
		if c.ack(e); e.Stream != c.queue+"-"+key || e.Partition != i || e.RoutingKey != key {
			t.Errorf("%s arrived in %s, partition %d, with the key %s", key, e.Stream, e.Partition, e.RoutingKey)
		}
	}
	if err := pub.Publish(c.ctx, "uk", envelope.Message{}); !errors.Is(err, publisher.ErrUnroutable) {
		t.Errorf("another key gave %v", err)
	}
	c.must(pub.Close(c.ctx))
	dialWantErr(t, stream.Declare(c.ctx, c.conn, c.queue, stream.Options{}), "Options.BindingKeys")

	mq.Delete(t, c.queue+"-us")
	c.logged("a named partition")
	if mq.Exists(t, c.queue+"-us") {
		t.Error("the deleted partition has been declared")
	}
}

func TestNamedPartitionsAreFoundThroughTheBrokerStore(t *testing.T) {
	url := mq.StreamURL(t)
	t.Parallel()
	c := &creek{bed: newBed(t, "stream")}
	c.queue = c.namedSuperStream("us", "eu")
	c.cfg = stream.Config{Stream: c.queue, Group: "g", Store: dialBrokerStore(t, rig.Timeout, url)}
	mq.Publish(t, c.queue, "eu", amqp.Publishing{})
	r := c.reader()
	if e := c.take(r, 1)[0]; e.Stream != c.queue+"-eu" || e.Partition != 1 || e.Ack() != nil {
		t.Errorf("it read %s, partition %d", e.Stream, e.Partition)
	}
	c.must(r.Close(c.ctx))
	c.cfg.Options.Partitions = 3
	_, err := stream.New(c.ctx, c.conn, c.cfg)
	dialWantErr(t, err, "2 named partitions")

	if got, err := c.official().QueryPartitions(c.queue); err != nil || !slices.Equal(got, []string{c.queue + "-us", c.queue + "-eu"}) {
		t.Errorf("its partitions are now %q, %v", got, err)
	}
	c.nothingWasAdded()
}

func TestPlainStreamMayShareTheNameOfAnOrdinaryExchange(t *testing.T) {
	t.Parallel()
	b := newBed(t, "stream")
	for _, kind := range []string{"topic", "direct"} {
		name, opts := mq.Exchange(t), stream.Options{}
		t.Cleanup(func() { mq.Delete(t, name) })
		b.must(mq.Channel(t).ExchangeDeclare(name, kind, true, false, false, false, nil))
		if kind == "direct" {
			opts.Bindings = []broker.Binding{{Exchange: name, Key: "k"}}
		}
		if b.must(stream.Declare(b.ctx, b.conn, name, opts)); !mq.Exists(t, name) {
			t.Errorf("no stream was declared beside a %s exchange", kind)
		}
	}
}

func TestAProgramMayDeclareTheExchangeBeforeItsStream(t *testing.T) {
	t.Parallel()
	for _, partitions := range []int{0, 2} {
		b, name := newBed(t, "stream"), mq.Exchange(t)
		first := name
		if b.cleanUpNamed(name, "0", "1"); partitions > 0 {
			first += "-0"
		}
		t.Cleanup(func() { mq.Delete(t, name) })
		b.must(b.conn.DeclareExchange(b.ctx, name, broker.ExchangeOptions{}))
		if b.must(stream.Declare(b.ctx, b.conn, name, stream.Options{Partitions: partitions})); !mq.Exists(t, first) {
			t.Errorf("%s was not declared", first)
		}
	}
}

func TestAnInspectorTellsAnOrdinaryExchangeFromASuperStream(t *testing.T) {
	url := mq.StreamURL(t)
	t.Parallel()
	b, name, other := newBed(t, "stream"), mq.Exchange(t), mq.Queue(t)
	b.cleanUpNamed(name)
	t.Cleanup(func() { mq.Delete(t, name) })
	ch := mq.Channel(t)
	b.must(ch.ExchangeDeclare(name, "direct", true, false, false, false, nil))
	mq.Declare(t, other, "stream", nil)
	b.must(ch.QueueBind(other, "k", name, false, nil))
	cfg := stream.Config{Stream: name, Inspector: dialBrokerStore(t, rig.Timeout, url)}
	_, err := stream.New(b.ctx, b.conn, cfg)
	dialWantErr(t, err, other)

	b.must(ch.QueueUnbind(other, "k", name, nil))
	r, err := stream.New(b.ctx, b.conn, cfg)
	b.must(err)
	if b.must(r.Close(b.ctx)); !mq.Exists(t, name) {
		t.Error("no stream was declared")
	}
}
