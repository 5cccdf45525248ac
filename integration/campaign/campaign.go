package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/ackq/ackq/integration/campaign/roles"
	"github.com/ackq/ackq/integration/campaign/work"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
)

const (
	nodeCount    = 3
	replicaCount = 3
	serveTimeout = 3 * time.Minute
)

// A campaign is one run.
type campaign struct {
	ctx   context.Context
	abort context.CancelCauseFunc
	dir   string // temporary

	cluster       *rig.Cluster
	proxies       []*proxy.Proxy // one for each node's AMQP
	streamProxies []*proxy.Proxy
	database      *rig.Database
	oldWorker     string // the program

	settings           work.Settings
	replicas, extras   []*process // the extras run only during a fault
	publisher, console *process

	ledger   *ledger
	progress *progress
	effects  *effects
	operator *operator
	results  []result
	held     []holding
}

func newCampaign(ctx context.Context) *campaign {
	c := &campaign{ledger: newLedger()}
	c.ctx, c.abort = context.WithCancelCause(ctx)
	var names []string
	for i := range replicaCount {
		c.replicas = append(c.replicas, &process{role: roles.Service, node: i})
		names = append(names, c.replicas[i].String())
	}
	c.extras = []*process{{role: roles.Service, node: replicaCount}, {role: roles.Service, node: replicaCount + 1}}
	c.publisher, c.console = &process{role: roles.Publisher}, &process{role: roles.Console, node: 1}
	c.progress = newProgress(names, *silence)
	return c
}

func (c *campaign) processes() []*process {
	return slices.Concat(c.replicas, c.extras, []*process{c.console, c.publisher})
}

func (c *campaign) setUp(round []fault) (err error) {
	if c.dir, err = os.MkdirTemp("", "ackq-campaign-"); err != nil {
		return err
	}
	if slices.ContainsFunc(round, func(f fault) bool { return f.name == "upgrade" }) {
		if c.oldWorker, err = buildOldWorker(filepath.Join(c.dir, "release")); err != nil {
			return fmt.Errorf("the fault upgrade: %w", err)
		}
	}
	if c.database, err = rig.StartDatabase(rig.PostgreSQL); err != nil {
		return err
	}
	c.settings = work.Settings{Database: c.database.URL(), Mended: c.dir, Rate: *rate, StreamRate: *streamRate}
	if c.effects, err = openEffects(c.ctx, c.settings.Database, c.ledger); err != nil {
		return err
	}
	if err := c.startCluster(); err != nil {
		return err
	}
	for _, p := range c.replicas {
		if err := c.start(p); err != nil {
			return err
		}
	}
	if err := c.until("the replicas are subscribed", serveTimeout, c.progress.allSubscribed); err != nil {
		return err
	}
	c.operator = &operator{settings: c.settings, ledger: c.ledger}
	if err := errors.Join(c.start(c.publisher), c.start(c.console)); err != nil {
		return err
	}
	go c.effects.follow(c.ctx)
	go c.operator.run(c.ctx)
	go c.watchForStalls()
	return nil
}

// startCluster puts a proxy in front of each node's two ports. The nodes advertise those.
func (c *campaign) startCluster() (err error) {
	var advertised []rig.Advertised
	for range nodeCount {
		amqp, amqpErr := proxy.New("")
		streams, streamErr := proxy.New("")
		if err := errors.Join(amqpErr, streamErr); err != nil {
			return err
		}
		c.proxies, c.streamProxies = append(c.proxies, amqp), append(c.streamProxies, streams)
		addr := netip.MustParseAddrPort(streams.Addr())
		advertised = append(advertised, rig.Advertised{Plain: addr, TLS: addr})
	}
	if c.cluster, err = rig.StartStreamCluster(advertised); err != nil {
		return err
	}
	for i, n := range c.cluster.Nodes {
		c.proxies[i].SetTarget(n.Addr())
		c.streamProxies[i].SetTarget(n.StreamAddr())
	}
	return nil
}

// warmUp runs until every lane has failed a message, and returns what the processes hold at rest.
func (c *campaign) warmUp() (map[*process]work.Usage, error) {
	c.publisher.send(roles.Publish)
	err := c.until("each lane with poison has had some", serveTimeout, func() bool {
		return !slices.ContainsFunc(work.PoisonLanes, func(l work.Lane) bool { return c.ledger.totalsOf(l).dead == 0 })
	})
	if err != nil {
		return nil, err
	}
	if err := c.rest(); err != nil {
		return nil, err
	}
	usage, err := c.usage()
	if c.publisher.send(roles.Publish); err == nil {
		_, err = c.awaitWork(c.cluster.Nodes) // or the first fault would find nothing in flight
	}
	return usage, err
}

// rest stops publishing, and waits until every confirmed message has been handled, or is lost.
func (c *campaign) rest() error {
	c.progress.watch(false)
	c.publisher.send(roles.Rest)
	asked := work.Now()
	err := c.until("the publisher rests", serveTimeout, func() bool { return work.Time(c.publisher.restedAt.Load()).Sub(asked) > 500*time.Millisecond })
	for missing := c.ledger.missing(); err == nil && missing > 0; missing = c.ledger.missing() {
		moreArrive := func() bool { return c.ledger.missing() != missing }
		if c.until("more arrive", min(heldAfter, *patience), moreArrive) == nil ||
			c.heldIsExplained() && c.until("more arrive", longestHold-heldAfter, moreArrive) == nil {
			continue
		}
		if c.freeHeld(); c.until("more arrive", *patience, moreArrive) != nil {
			c.logStacks()
			return errors.Join(context.Cause(c.ctx), fmt.Errorf("%d messages did not arrive; the broker holds %+v", missing, c.holdings()))
		}
	}
	return err
}

// finish returns what the processes hold at rest. It then stops the replicas, so that the ledger is complete.
func (c *campaign) finish() (map[*process]work.Usage, error) {
	if err := c.rest(); err != nil {
		return nil, err
	}
	usage, err := c.usage()
	for _, p := range append([]*process{c.console}, c.replicas...) {
		err = errors.Join(err, p.drain())
	}
	return usage, errors.Join(err, c.effects.read(c.ctx), c.recordDeadLetters())
}

func (c *campaign) tearDown() (err error) {
	c.abort(nil)
	for _, p := range c.processes() {
		_ = p.stop(syscall.SIGKILL)
	}
	for _, p := range slices.Concat(c.proxies, c.streamProxies) {
		p.Close()
	}
	if c.cluster != nil {
		c.keepBrokerLogs()
		err = c.cluster.Stop()
	}
	if c.database != nil {
		err = errors.Join(err, c.database.Remove())
	}
	return errors.Join(err, os.RemoveAll(c.dir))
}

func (c *campaign) awaitConfirmed(n int) error {
	limit := time.Minute + 10*time.Second*time.Duration(n/(*rate+*streamRate))
	return c.until(fmt.Sprint(n, " are confirmed"), limit, func() bool { return c.ledger.totalsOf(work.Lanes...).confirmed >= n })
}

// until polls for a condition.
func (c *campaign) until(what string, limit time.Duration, holds func() bool) error {
	for deadline := time.Now().Add(limit); !holds(); {
		if time.Now().After(deadline) {
			return fmt.Errorf("timed out after %v waiting until %s", limit, what)
		}
		if err := c.sleep(50 * time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (c *campaign) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
	case <-c.ctx.Done():
	}
	return context.Cause(c.ctx)
}

func (c *campaign) logStacks() {
	for _, p := range c.processes() {
		p.send(roles.LogStacks)
	}
}

func (c *campaign) keepBrokerLogs() {
	for _, n := range c.cluster.Nodes {
		if *logDir != "" {
			logged, _ := n.Ctl("eval", `[io:put_chars(element(2, file:read_file(F))) || F <- rabbit:log_locations(), filelib:is_file(F)], ok.`)
			_ = os.WriteFile(filepath.Join(*logDir, n.Name+".log"), []byte(logged), 0o644)
		}
	}
}
