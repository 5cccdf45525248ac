package integration_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/transact"
)

// member runs a member of group "g" on a Conn of its own.
func (c *creek) member(url string, h envelope.Handler) *stream.Reader {
	c.t.Helper()
	own := *c
	own.conn, own.cfg.Group = c.dial(url), "g"
	r := own.reader()
	go func() { _ = r.Run(c.ctx, h) }()
	return r
}

// reads waits until the members read these numbers of partitions, in any order.
func (c *creek) reads(want []int, members ...*stream.Reader) {
	c.t.Helper()
	began := time.Now()
	rig.Eventually(c.t, fmt.Sprint("the members read ", want, " partitions"), func() bool {
		var counts []int
		for _, m := range members {
			counts = append(counts, len(slices.DeleteFunc(m.Progress(), func(p stream.Progress) bool { return !p.Reading })))
		}
		return slices.Equal(slices.Sorted(slices.Values(counts)), want)
	})
	c.t.Logf("%v after %v", want, time.Since(began).Round(time.Millisecond))
}

// fillEach adds n messages to each partition.
func (c *creek) fillEach(ledger *rig.Ledger, n int) {
	for i := range c.cfg.Options.Partitions {
		for id := range n {
			ledger.Sent(fmt.Sprint(c.sent + id))
		}
		c.append(c.partition(i), n, 0)
	}
}

func TestStreamGroupBalancesWithNoRepeats(t *testing.T) {
	c := newCreek(t, stream.Options{Partitions: 4})
	var ledger rig.Ledger
	var finish atomic.Bool
	c.fillEach(&ledger, 500)
	c.cfg.Workers = 4
	h := func(ctx context.Context, e *envelope.Envelope) error {
		if !finish.Load() { // so that each handover finds handlers running
			time.Sleep(10 * time.Millisecond)
		}
		return acker(&ledger)(ctx, e)
	}
	first := c.member(c.url, h)
	c.reads([]int{4}, first)
	second := c.member(c.url, h)
	c.reads([]int{2, 2}, first, second)
	third := c.member(c.url, h)
	c.reads([]int{1, 1, 2}, first, second, third)
	c.must(first.Close(c.ctx))
	c.reads([]int{2, 2}, second, third)
	finish.Store(true)
	if ledger.Wait(t); len(ledger.Duplicates()) > 0 {
		t.Error(&ledger)
	}
	rig.Eventually(t, "the status names two members", func() bool { return len(second.Status().Group.Members) == 2 })
}

// The released version joins no group. It polls the locks, and keeps those that it gets.
func TestStreamGroupSharesItsLocksWithAnOldWorker(t *testing.T) {
	c := newCreek(t, stream.Options{Partitions: 2})
	old := mq.Dial(t)
	lock := func(partition int) (*amqp.Channel, error) {
		ch, err := old.Channel()
		c.must(err)
		name := c.partition(partition) + "@g.lock"
		if _, err = ch.QueueDeclare(name, false, true, true, false, amqp.Table{"x-queue-type": "classic"}); err == nil {
			_, err = ch.Consume(name, "lock", true, true, false, false, nil)
		}
		return ch, err
	}
	held, err := lock(0)
	c.must(err)
	var ledger rig.Ledger
	c.fillEach(&ledger, 3)
	r := c.member(c.url, acker(&ledger))
	rig.Eventually(t, "the free partition is read", func() bool { return ledger.Distinct() >= 3 })
	if _, err := lock(1); err == nil || r.Progress()[0].Reading {
		t.Errorf("both have a partition: %v, %+v", err, r.Progress())
	}
	c.must(held.Close())
	ledger.Wait(t)
}

func TestStreamGroupNeedsNoPermissionToBalance(t *testing.T) {
	t.Parallel()
	for _, denied := range []string{".member.", ".members", "write"} {
		t.Run(denied, func(t *testing.T) {
			c := newCreek(t, stream.Options{Partitions: 2})
			url := c.url
			if denied == "write" { // only a publish is refused, which the proxy cannot do
				user := mq.AddUser(t, "pw")
				mq.SetPermissions(t, mq.Vhost(t), user, ".*", "^(?!"+regexp.QuoteMeta(c.queue+"@g.members")+")", ".*")
				url = mq.URLFor(t, user, "pw", mq.Vhost(t))
			}
			c.proxy.Deny(func(r proxy.Request) *proxy.Denial {
				if strings.Contains(r.Name, "@g"+denied) {
					return &proxy.Denial{Code: amqp.AccessRefused, Text: "ACCESS_REFUSED"}
				}
				return nil
			})
			var ledger rig.Ledger
			c.fillEach(&ledger, 3)
			r := c.member(url, acker(&ledger))
			ledger.Wait(t)
			c.logged("may not be balanced")
			c.becomes(r, health.Subscribed)
			if s := r.Status(); s.Err != nil || s.Group != nil || c.logs.Warnings() != 1 {
				t.Errorf("the status is %+v, and the log\n%s", s, c.logs)
			}
		})
	}
}

// A heldStore keeps one Save back, as a frozen process would, and passes it on whatever has happened since.
type heldStore struct {
	offset.Store
	armed         atomic.Bool
	held, release chan struct{}
	passed        chan error
}

func (s *heldStore) Save(ctx context.Context, group string, positions map[string]int64) error {
	if !s.armed.Swap(false) {
		return s.Store.Save(ctx, group, positions)
	}
	close(s.held)
	<-s.release
	err := s.Store.Save(context.WithoutCancel(ctx), group, positions)
	s.passed <- err
	return err
}

// refusesALateSave has a member lose its partition during a Save, which arrives after those of the next owner.
func (c *creek) refusesALateSave(oldStore, store offset.Store) {
	c.fill(10)
	wantStored := func(want int64) {
		c.t.Helper()
		if got, _, err := store.Load(c.ctx, "g", c.queue); got != want || err != nil {
			c.t.Errorf("the stored position is %d (%v), want %d", got, err, want)
		}
	}
	late := &heldStore{Store: oldStore, held: make(chan struct{}), release: make(chan struct{}), passed: make(chan error, 1)}
	release := sync.OnceFunc(func() { close(late.release) })
	defer release()
	c.cfg.Group, c.cfg.Store, c.cfg.FlushInterval = "g", late, time.Hour
	e := c.take(c.reader(), 1)[0]
	late.armed.Store(true)
	go func() { _ = e.Commit(c.ctx) }()
	rig.Receive(c.t, "the Save", late.held)
	c.proxy.Refuse(true)
	c.proxy.Cut()

	c.conn, c.cfg.Store = c.dial(mq.URL(c.t)), store
	next := c.reader()
	taken := c.take(next, 10)
	c.ack(taken...)
	c.must(taken[9].Commit(c.ctx))
	reached := next.Progress()[0].Position
	release()
	if err := rig.Receive(c.t, "the late Save", late.passed); err == nil {
		c.t.Error("the late Save succeeded")
	}
	wantStored(reached)
	c.must(next.Rewind(c.ctx, stream.AtOffset(3)))
	wantStored(2)
}

func TestStreamGroupIsFencedInSQL(t *testing.T) {
	eachVault(t, func(_ *testing.T, v *vault) {
		newCreekOn(v.bed, stream.Options{}).refusesALateSave(v.store.Offsets(), v.store.Offsets())
	})
}

func TestStreamGroupIsFencedInTheBrokersStore(t *testing.T) {
	url := mq.StreamURL(t)
	newCreek(t, stream.Options{}).refusesALateSave(dialBrokerStore(t, rig.Timeout, url), dialBrokerStore(t, rig.Timeout, url))
}

func TestStreamTransactionDoesNotUndoAnotherMembersRewind(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		c := newCreekOn(v.bed, stream.Options{})
		c.fill(10)
		c.cfg.Group, c.cfg.Store, c.cfg.From, c.cfg.FlushInterval = "g", v.store.Offsets(), stream.AtOffset(8), time.Hour
		e := c.take(c.reader(), 1)[0]
		v.exec("UPDATE ackq_offsets SET settled = 1") // as by an owner that this member has not heard of
		v.must(v.store.Wrap(transact.Inbox{}, ackInTx)(v.ctx, e))
		if got := v.number("SELECT settled FROM ackq_offsets"); got != 1 {
			t.Errorf("the position is %d", got)
		}
	})
}
