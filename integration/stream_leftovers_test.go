package integration_test

import (
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/stream"
)

// eachLayout runs f on a plain and on a super stream, with the names of their streams.
func eachLayout(t *testing.T, f func(t *testing.T, c *creek, streams []string)) {
	t.Parallel()
	t.Run("plain", func(t *testing.T) {
		c := newCreek(t, stream.Options{})
		f(t, c, []string{c.queue})
	})
	t.Run("super", func(t *testing.T) {
		c := newCreek(t, stream.Options{Partitions: 2})
		f(t, c, []string{c.partition(0), c.partition(1)})
	})
}

// erase deletes the creek's stream as docs/connections.md says.
func (c *creek) erase(streams []string) {
	c.t.Helper()
	c.must(c.conn.DeleteExchange(c.ctx, c.queue, broker.DeleteExchangeOptions{Force: true}))
	for _, name := range streams {
		c.must(c.conn.DeleteQueue(c.ctx, name, broker.DeleteQueueOptions{Force: true}))
	}
}

func (c *creek) wantStreams(streams []string, exist bool) {
	c.t.Helper()
	for _, name := range streams {
		if mq.Exists(c.t, name) != exist {
			c.t.Errorf("%s exists: %t", name, !exist)
		}
	}
	if !exist && (c.hasExchange(c.queue) || c.hasExchange(c.partition(0)+"@partition")) {
		c.t.Error("an exchange of the super stream is left")
	}
	if owner := c.queue + "@ungrouped"; mq.Exists(c.t, owner+".dlq") || c.hasExchange(owner+".dlx") {
		c.t.Error("the dead-letter queue or exchange is left")
	}
}

func TestADeletedStreamStaysDeleted(t *testing.T) {
	eachLayout(t, func(_ *testing.T, c *creek, streams []string) {
		c.erase(streams)
		c.reconnect()
		c.wantStreams(streams, false)
	})
}

func TestAFailedReaderLeavesNoDeadLetterQueue(t *testing.T) {
	eachLayout(t, func(t *testing.T, c *creek, streams []string) {
		c.erase(streams)
		if len(streams) == 1 {
			cfg := c.cfg
			cfg.Options.Bindings = []broker.Binding{{Exchange: mq.Exchange(t)}}
			_, err := stream.New(c.ctx, c.conn, cfg)
			dialWantErr(t, err, "declare the exchange first")
			c.wantStreams(streams, false)
		}
		for says, fault := range map[string]func(*stream.Config){
			"no partition 9": func(cfg *stream.Config) { cfg.Assign = []int{9} },
			"ends before":    func(cfg *stream.Config) { cfg.From = stream.AtOffset(99) },
		} {
			cfg := c.cfg
			fault(&cfg)
			_, err := stream.New(c.ctx, c.conn, cfg)
			dialWantErr(t, err, says)
			c.wantStreams(streams, true) // another process may have declared them too
		}
	})
}

func TestAStreamBoundOnIgnoredHeadersDrawsAWarning(t *testing.T) {
	c := newCreek(t, stream.Options{})
	exchange := mq.Exchange(t)
	c.breakADeclaration()
	c.must(c.conn.DeclareExchange(c.ctx, exchange, broker.ExchangeOptions{Type: broker.Headers}))
	c.dropExchange(exchange) // which the Reader restores
	c.cfg.Options.Bindings = []broker.Binding{{Exchange: exchange, Args: map[string]any{"x-tenant": "a"}}}
	c.reader()
	if n := c.logs.Count("all-with-x"); n != 1 {
		t.Errorf("%d warnings", n)
	}
}
