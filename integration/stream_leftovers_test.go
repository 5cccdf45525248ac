package integration_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/integration/internal/rig"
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

func TestAFailedReaderLeavesNothingBehind(t *testing.T) {
	eachLayout(t, func(t *testing.T, c *creek, streams []string) {
		faults := map[string]func(*stream.Config){
			"no partition 9": func(cfg *stream.Config) { cfg.Assign = []int{9} },
			"ends before":    func(cfg *stream.Config) { cfg.From = stream.AtOffset(99) },
		}
		if len(streams) == 1 {
			for says, opts := range refusedOptions(c.bed) {
				if opts.Bindings != nil {
					faults[says] = func(cfg *stream.Config) { cfg.Options.Bindings = opts.Bindings }
				}
			}
		}
		for _, existed := range []bool{true, false} {
			for says, fault := range faults {
				cfg := c.cfg
				fault(&cfg)
				_, err := stream.New(c.ctx, c.conn, cfg)
				dialWantErr(t, err, says)
				c.wantStreams(streams, existed)
			}
			c.erase(streams)
		}
	})
}

// A failingStore runs a function when asked for a position, and then fails.
type failingStore struct {
	*memStore
	before func()
}

func (s failingStore) Load(context.Context, string, string) (int64, bool, error) {
	s.before()
	return 0, false, errBoom
}

func TestAFailedReaderKeepsAStreamThatAMessageHasReached(t *testing.T) {
	eachLayout(t, func(t *testing.T, c *creek, streams []string) {
		c.erase(streams)
		asked, written := make(chan struct{}, 1), make(chan struct{})
		c.cfg.Store = failingStore{c.store, func() {
			select {
			case asked <- struct{}{}:
			default:
			}
			<-written
		}}
		failed := dialAsync(func() error {
			_, err := stream.New(c.ctx, c.conn, c.cfg)
			return err
		})
		rig.Receive(t, "the store to be asked", asked)
		c.append(streams[len(streams)-1], 1, 0)
		close(written)
		dialWantErr(t, <-failed, fmt.Sprint(errBoom))
		c.wantStreams(streams, true)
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
