package integration_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/offset/brokerstore"
	"github.com/ackq/ackq/stream"
)

func TestSuperStreamNeedsNoPermissionOnItsMarkers(t *testing.T) {
	c := newCreek(t, stream.Options{Partitions: 2})
	user, name := mq.AddUser(t, "pw"), "^"+regexp.QuoteMeta(c.queue)
	unmarked := name + `(-[0-2]|@ungrouped\.dl[qx])?$`
	admin := c.conn
	for _, may := range []struct{ configure, write, read string }{
		{unmarked, unmarked, unmarked},
		{".*", unmarked, unmarked},
		{".*", name + ".", ".*"}, // not the exchange, so it only reads
	} {
		mq.SetPermissions(t, mq.Vhost(t), user, may.configure, may.write, may.read)
		for _, marked := range []bool{false, true} {
			if c.layOutAgain(2); marked {
				c.must(stream.Declare(c.ctx, admin, c.queue, stream.Options{}))
			}
			c.append(c.partition(1), 1, 0)
			conn := c.dial(mq.URLFor(t, user, "pw", mq.Vhost(t)))
			_, err := stream.NewPublisher(c.ctx, conn, stream.PublisherConfig{Stream: c.queue, Options: c.cfg.Options})
			c.must(err)
			r, err := stream.New(c.ctx, conn, stream.Config{Stream: c.queue, From: stream.First()})
			c.must(err)
			c.ack(c.take(r, 1)[0])
			c.must(r.Close(c.ctx))
			c.must(conn.Close())
			for i := range 2 {
				if left := mq.Channel(t).ExchangeDeclarePassive(c.partition(i)+"@partition", "fanout", true, true, true, false, nil) == nil; left != marked {
					t.Errorf("with %+v, marker %d exists: %t, and did before: %t", may, i, left, marked)
				}
			}
		}
	}
}

func TestStreamNamesThatRabbitMQ3CannotQuote(t *testing.T) {
	c := newCreek(t, stream.Options{})
	if !strings.HasPrefix(mq.Version(t), "3.") {
		t.Skip("only RabbitMQ 3 closes the connection")
	}
	explained := func(err error) bool { return strings.Contains(fmt.Sprint(err), "Latin-1") }
	if err := stream.Declare(c.ctx, c.dial(mq.URL(t)), c.queue+"订单", stream.Options{}); !explained(err) {
		t.Errorf("a plain stream gave %v", err)
	}

	c.append(c.queue, 1, 0)
	inHand := c.take(c.reader(), 1)[0]
	if err := stream.Declare(c.ctx, c.conn, c.queue+"订单", stream.Options{Partitions: 2}); !explained(err) {
		t.Errorf("a super stream gave %v", err)
	}
	store, err := brokerstore.Dial(c.ctx, mq.StreamURL(t))
	c.must(err)
	defer store.Close() //nolint:errcheck // nothing was saved
	c.cfg.Group, c.cfg.Store, c.cfg.NoDeclare = "组", store, true
	r := c.reader()
	go func() { _, _ = r.Next(c.ctx) }()
	rig.Eventually(t, "the group's reader has an error", func() bool { return r.Status().Err != nil })
	if err := r.Status().Err; !explained(err) {
		t.Errorf("a group gave %v", err)
	}
	c.ack(inHand) // the connection has lasted
}

func TestHandlerMayUnassignItsOwnPartition(t *testing.T) {
	k := newOneKey(t, "")
	r, result := k.reader(), make(chan error, 1)
	go func() {
		_ = r.Run(k.ctx, func(ctx context.Context, e *envelope.Envelope) error {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
			defer cancel()
			k.ack(e)
			result <- r.Unassign(ctx, e.Partition)
			return nil
		})
	}()
	k.must(rig.Receive(t, "Unassign to return", result))
}
