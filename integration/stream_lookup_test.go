package integration_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/stream"
)

// redial replaces the Conn with one to which the proxy's new rule applies.
func (c *creek) redial() {
	c.must(c.conn.Close())
	c.conn = c.dial(c.url)
}

func TestStreamIsReadByAUserWhoMayNotDeclarePassively(t *testing.T) {
	t.Parallel()
	for _, partitions := range []int{0, 2} {
		t.Run(fmt.Sprint(partitions, " partitions"), func(t *testing.T) {
			c := newCreek(t, stream.Options{Partitions: partitions})
			name := c.queue
			if partitions > 0 {
				name = c.partition(1)
			}
			c.append(name, 2, 0)
			c.proxy.DenyPassive(func(string) bool { return true })
			c.redial()
			c.cfg.NoDeclare, c.cfg.Options = true, stream.Options{}
			r := c.reader()
			c.expect(r, 0, 1)
			c.must(r.Rewind(c.ctx, stream.AtOffset(1), max(partitions-1, 0)))
			c.expect(r, 1)

			_, err := stream.New(c.ctx, c.conn, stream.Config{Transport: c.cfg.Transport, Stream: c.queue + "x", NoDeclare: true})
			dialWantErr(t, err, broker.ErrNotFound.Error())
			mq.Declare(t, c.dlq, "quorum", nil)
			mq.Fill(t, c.dlq, 1)
			_, err = stream.New(c.ctx, c.conn, stream.Config{Transport: c.cfg.Transport, Stream: c.dlq, NoDeclare: true})
			if dialWantErr(t, err, "not a stream"); mq.Take(t, c.dlq, 1)[0].Redelivered {
				t.Error("the look-up took a message from a queue")
			}
		})
	}
}

func TestSuperStreamWhoseOtherNamesAreHidden(t *testing.T) {
	c := newCreek(t, stream.Options{Partitions: 2})
	c.proxy.Deny(func(r proxy.Request) *proxy.Denial {
		if slices.Contains([]string{c.queue, c.partition(0), c.partition(1)}, r.Name) || strings.Contains(r.Name, ".dl") {
			return nil
		}
		return &proxy.Denial{Code: 403, Text: "ACCESS_REFUSED - access to '" + r.Name + "' refused"}
	})
	c.redial()
	c.refuses(0, false, "more than 2 partitions", "set Options.Partitions")
	pub, err := stream.NewPublisher(c.ctx, c.conn, stream.PublisherConfig{Transport: c.cfg.Transport, Stream: c.queue, Options: c.cfg.Options})
	c.must(err)
	c.must(pub.Publish(c.ctx, "k", envelope.Message{ID: "0"}))
	c.must(pub.Close(c.ctx))
	c.expect(c.reader(), 0)
}

func TestGroupWithAPositionNeedNotSeeItsMark(t *testing.T) {
	url := mq.StreamURL(t)
	c := newCreek(t, stream.Options{})
	c.cfg.Group, c.cfg.Store = "g", dialBrokerStore(t, rig.Timeout, url)
	c.fill(2)
	c.must(c.cfg.Store.Save(c.ctx, "g", map[string]int64{c.queue: 0}))
	c.proxy.DenyPassive(func(name string) bool { return strings.HasSuffix(name, ".started") })
	c.redial()
	c.expect(c.reader(), 1)
}

func TestPartitionWhoseNodeIsDownIsNotMissing(t *testing.T) {
	c := newCreek(t, stream.Options{Partitions: 2})
	c.append(c.partition(0), 1, 0)
	c.store.kept[c.partition(1)] = -1
	c.proxy.DenyNodeDown(func(queue string) bool { return queue == c.partition(1) })
	c.redial()
	gaps := c.watchGaps(nil)
	c.cfg.Options = stream.Options{}
	r := c.reader()
	c.expect(r, 0)
	rig.Eventually(t, "Status names the cause", func() bool { return strings.Contains(fmt.Sprint(r.Status().Err), "start its node") })
	if len(r.Progress()) != 2 || len(gaps.all()) > 0 {
		t.Errorf("it has the partitions %+v and the gaps %+v", r.Progress(), gaps.all())
	}
}

func TestLockWhoseNodeIsDownIsNotAnotherMembers(t *testing.T) {
	c := newCreek(t, stream.Options{})
	c.proxy.DenyNodeDown(func(queue string) bool { return strings.HasSuffix(queue, ".lock") })
	c.redial()
	c.cfg.Group = "g"
	r := c.reader()
	c.start(r, health.Subscribing)
	rig.Eventually(t, "Status names the cause", func() bool { return strings.Contains(fmt.Sprint(r.Status().Err), "start its node") })
}
