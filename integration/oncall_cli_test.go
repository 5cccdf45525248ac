//go:build unix

package integration_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/ops/queues"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/transact"
)

func TestCLIOnCall(t *testing.T) {
	t.Parallel()
	program := build(t, "cmd/ackq")
	for name, flow := range map[string]func(*cli){
		"steer and retire": (*cli).steerAndRetire, "whole vhost": (*cli).wholeVhost, "scheduled": (*cli).scheduled,
		"partly unreadable": (*cli).partlyUnreadable, "held letters": (*cli).heldLetters, "few permissions": (*cli).fewPermissions,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			flow(&cli{newBed(t, "quorum"), program})
		})
	}
}

// eventuallyPrints repeats a command until it prints want, whatever the padding of its table.
func (c *cli) eventuallyPrints(want string, args ...string) {
	c.t.Helper()
	rig.Eventually(c.t, fmt.Sprintf("%q prints %q", args, want), func() bool {
		return strings.Contains(strings.Join(strings.Fields(c.ackq("", 0, "", args...)), " "), want)
	})
}

func (c *cli) steerAndRetire() {
	c.cfg.RemoteControl, c.cfg.Retry = true, every(time.Hour, 2)
	w := c.run(func(context.Context, *envelope.Envelope) error { return errBoom })
	c.ackq("x", 0, "published 1", "publish", c.queue, "--id=a", "--type=paid", "--correlation-id=c")
	c.eventuallyPrints(`"retrying":1`, "status", c.queue, "--json")
	c.ackq("", 0, "paused "+c.queue, "pause", c.queue)
	c.await(w.Consumer, health.Paused)
	c.eventuallyPrints(`"state":"paused"`, "workers", c.queue, "--json")
	c.ackq("", 1, "The shared delay queues hold 1 retry", "retire", c.queue, "--yes")

	c.ackq("", 0, "sent 1 waiting message", "retry", c.queue)
	c.holds(c.queue, 1)
	c.ackq("", 0, "resumed", "resume", c.queue)
	c.holds(c.dlq, 1)
	c.must(w.stop(c.t))
	c.ackq("", 1, "holds 1 dead letter", "retire", c.queue, "--yes")
	if d := mq.Take(c.t, c.dlq, 1)[0]; d.MessageId != "a" || d.Type != "paid" || d.CorrelationId != "c" {
		c.t.Errorf("the letter is %+v", d)
	}
	c.holds(c.dlq, 0)
	c.ackq("", 0, "retired", "retire", c.queue, "--yes")
	c.ackq("", 3, "no such queue", "retire", c.queue, "--dry-run")
}

func (c *cli) wholeVhost() {
	api := mq.ManagementURL(c.t)
	vhost, amqpURL := mq.OwnVhost(c.t)
	in, conn, classic := mq.InVhost(c.t, vhost), c.dial(amqpURL), broker.QueueOptions{Type: broker.Classic}
	names := func() (all []string) {
		for _, kind := range []string{"queues", "exchanges"} {
			var list []struct{ Name string }
			c.must(json.Unmarshal(mq.QueryManagementAPI(c.t, "disable_stats=true", kind, vhost), &list))
			for _, one := range list {
				all = append(all, one.Name)
			}
		}
		return slices.Sorted(slices.Values(all))
	}
	c.must(conn.DeclareQueue(c.ctx, "orders-2", classic))
	c.must(stream.Declare(c.ctx, conn, "events", stream.Options{}))
	others := names()
	c.must(conn.DeclarePartitions(c.ctx, "orders", 2, classic))
	in.Declare(c.t, "orders.originals.dlq", "classic", nil)
	in.Declare(c.t, "events@billing.dlq", "classic", nil)
	in.Fill(c.t, "orders-1", 2)
	in.Fill(c.t, "events@billing.dlq", 1)
	c.ackq("", 0, "paused", "pause", "events@billing", "--url", amqpURL)

	status := []string{"status", "--url", amqpURL, "--management-url", api}
	c.eventuallyPrints("TROUBLE orders 2 0 0 0 0 0 no consumers events@billing - - - - - 1 dead letters; paused orders-2 0 0 0 0 0 0 -", status...)
	mq.SetPolicy(c.t, vhost, rig.Policy{Name: "tidy", Pattern: `^orders-2\.dlq$`, Definition: map[string]any{"expires": 3_600_000}})
	c.eventuallyPrints("orders-2 0 0 0 0 0 0 check found 1 danger events@billing", status...)

	c.ackq("", 1, `"orders-1" holds 2 messages`, "retire", "orders", "--yes", "--url", amqpURL)
	c.ackq("", 0, "and 2 messages", "retire", "orders", "--yes", "--force", "--url", amqpURL)
	c.ackq("", 0, "and 1 message", "retire", "events@billing", "--yes", "--force", "--url", amqpURL)
	if left := names(); !slices.Equal(left, others) {
		c.t.Errorf("the vhost has %q, want %q", left, others)
	}
}

func (c *cli) scheduled() {
	address := rig.SharedDatabase(c.t, rig.PostgreSQL).Empty(c.t)
	c.ackq("", 1, "search_path", "scheduled", "list", "--database", address)
	db, err := sql.Open("pgx", address)
	c.must(err)
	defer func() { c.must(db.Close()) }()
	c.must(transact.Migrate(c.ctx, db))
	store, err := transact.New(c.ctx, db, transact.Config{})
	c.must(err)
	tx, err := db.BeginTx(c.ctx, nil)
	c.must(err)
	for _, day := range []int{2, 1} {
		c.must(store.Enqueue(c.ctx, tx, transact.Outgoing{RoutingKey: "q", ScheduleKey: fmt.Sprint("unpaid/", day), NotBefore: time.Date(2099, 1, day, 0, 0, 0, 0, time.UTC)}))
	}
	c.must(tx.Commit())

	u, err := url.Parse(address)
	c.must(err)
	settings := fmt.Sprintf("host=%s port=%s user=ackq dbname=postgres search_path=%s", u.Hostname(), u.Port(), u.Query().Get("search_path"))
	c.ackq("", 0, "2099-01-01T00:00:00Z  unpaid/1", "scheduled", "list", "--limit=1", "--database", settings)
	c.ackq("", 0, "cancelled unpaid/1", "scheduled", "cancel", "unpaid/1", "--database", address)
	c.ackq("", 3, "no message waits", "scheduled", "cancel", "unpaid/1", "--database", address)
	if out := c.ackq("", 0, `"key":"unpaid/2"`, "scheduled", "list", "--json", "--database", address); strings.Count(out, "\n") != 1 {
		c.t.Errorf("it printed %s", out)
	}
}

// partlyUnreadable is about a dead-letter queue that may hold letters, and cannot be counted.
func (c *cli) partlyUnreadable() {
	c.park(1)
	c.proxy.DenyPassive(func(name string) bool { return name == c.dlq })
	c.ackq("", 0, "some counts are hidden", "status", c.queue, c.queue, "--url", c.url)
	c.ackq("", 1, "cannot be counted", "retire", c.queue, "--yes", "--url", c.url)

	down, through := mq.Proxy(c.t)
	down.DenyNodeDown(func(name string) bool { return name == c.dlq })
	c.ackq("", 4, "unavailable", "status", c.queue, c.queue, "--url", through)
	c.ackq("", 4, "cannot be counted", "retire", c.queue, "--yes", "--url", through)
	c.holds(c.dlq, 1)
}

func (c *cli) fewPermissions() {
	mq.ManagementURL(c.t) // it skips the test on a broker without the API
	user, q := c.queue, regexp.QuoteMeta(c.queue)
	mq.CallManagementAPI(c.t, "PUT", map[string]string{"password": "secret", "tags": ""}, "users", user)
	defer mq.CallManagementAPI(c.t, "DELETE", nil, "users", user)
	vhost, amqpURL := mq.OwnVhost(c.t)
	login, conn := mq.URLFor(c.t, user, "secret", vhost), c.dial(amqpURL)
	grant := func(configure, read string) {
		mq.CallManagementAPI(c.t, "PUT", map[string]string{"configure": configure, "write": "^$", "read": read}, "permissions", vhost, user)
	}
	c.must(conn.DeclareQueue(c.ctx, c.queue, broker.QueueOptions{Type: broker.Classic}))
	c.must(stream.Declare(c.ctx, conn, "events", stream.Options{}))
	mq.InVhost(c.t, vhost).Declare(c.t, "events@billing.dlq", "classic", nil)

	grant("^"+q+"$", "^"+q)
	c.ackq("", 0, `"stream":true`, "status", "events@billing", "--json", "--url", login)
	c.ackq("", 1, ".ackq.", "pause", c.queue, "--url", login)
	c.ackq("", 1, "still there; grant the user configure permission", "retire", c.queue, "--yes", "--url", login)
	grant("^"+q, "^"+q)
	c.ackq("", 0, "retired", "retire", c.queue, "--yes", "--url", login)

	c.must(conn.DeclareQueue(c.ctx, "later", broker.QueueOptions{Type: broker.Classic}))
	c.ackq("x", 0, "published", "publish", "later", "--in=1h", "--url", amqpURL)
	c.eventuallyPrints("some counts are hidden", "status", "later", "later", "--url", login)
}

func (c *cli) heldLetters() {
	c.park(3)
	monitor := queues.NewMonitor(c.conn, queues.Config{Names: []string{c.queue}, Log: c.logs.Logger()})
	ctx, stop := context.WithCancel(c.ctx)
	stopped := make(chan struct{})
	go func() { monitor.Run(ctx); close(stopped) }()
	defer func() { stop(); <-stopped }()
	dead := func() int {
		c.must(monitor.Refresh(c.ctx))
		if n := monitor.View().Queues[0].Dead; n != nil {
			return *n
		}
		return -1
	}
	rig.Eventually(c.t, "the letters are counted", func() bool { return dead() == 3 })

	replay := c.command("dlq", "replay", c.queue, "--rate=0.001")
	c.must(replay.Start())
	rig.Eventually(c.t, "the replay has taken letters", func() bool { return mq.Ready(c.t, c.queue) == 1 && mq.Ready(c.t, c.dlq) < 3 })
	if n := dead(); n != 3 {
		c.t.Errorf("%d are counted during the replay", n)
	}
	c.must(replay.Process.Signal(syscall.SIGTERM))
	c.ended(replay, replay.Wait(), 130)
	rig.Eventually(c.t, "the rest are counted", func() bool { return dead() == 2 })
}

// RabbitMQ closes the connection when it is asked for a missing queue with such a name.
func TestAMonitorDoesNotKeepClosingItsConnection(t *testing.T) {
	t.Parallel()
	mq.SkipIfEmbedded(t, "it answers for every name")
	b := newBed(t, "quorum")
	monitor := queues.NewMonitor(b.conn, queues.Config{Names: []string{strings.Repeat("支", 78)}, Log: b.logs.Logger()})
	rig.Eventually(t, "the queue is known to be missing", func() bool {
		return monitor.Refresh(b.ctx) == nil && errors.Is(monitor.View().Queues[0].Err, broker.ErrNotFound)
	})
	b.logged("connection lost")
	before := b.proxy.Accepted()
	for range 3 {
		b.must(monitor.Refresh(b.ctx))
	}
	if n := b.proxy.Accepted() - before; n > 0 {
		t.Errorf("it has connected %d more times", n)
	}
}
