// Campaign starts a three-node RabbitMQ cluster in Docker, runs publishers and workers against
// it as separate processes, injects faults, and checks a ledger of every message. It exits
// with 1 if a guarantee was broken.
//
//	go run ./integration/campaign -seed 1 -messages 1000000 -faults 100
//	go run ./integration/campaign -workload partitioned -faults 50 -only leader,stall,cut=2,sigkill
//
// The seed fixes the faults, their order and their targets, but not their timing.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
)

var (
	seed       = flag.Uint64("seed", 1, "chooses the faults")
	messages   = flag.Int("messages", 20_000, "publish at least this many")
	faultCount = flag.Int("faults", len(faults), "how many faults; each kind comes once in a round")
	only       = flag.String("only", "", "comma-separated `kinds` of fault, such as leader,cut=3 for three cuts in a round; all by default")
	load       = flag.String("workload", "all", "`which` to run: queues, partitioned or all")
	rate       = flag.Int("rate", 600, "messages a second; beside the queues, the partitions get a tenth as many")
	unordered  = flag.Bool("unordered", false, "set UnorderedRetries on the partitions, to see the check of key order fail")
	resume     = flag.Duration("resume", 5*time.Second, "fail if work takes longer to resume, once the cluster can serve")
	logDir     = flag.String("logs", "", "keep the processes' logs in this `directory`")
)

// queues are named after the kind of worker that reads each.
var queues = []string{"plain", "keyed", "batch"}

func main() {
	log.SetFlags(log.Ltime)
	flag.Parse()
	if role := os.Getenv(roleEnv); role != "" {
		if err := runChild(role, flag.Args()); err != nil && !errors.Is(err, context.Canceled) { // a signal during its start
			log.Fatal(err)
		}
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	if stop(); err != nil {
		log.Fatal("FAILED: ", err)
	}
	log.Print("passed")
}

// A campaign is one run.
type campaign struct {
	workload
	ctx     context.Context
	abort   context.CancelCauseFunc
	random  *rand.Rand
	cluster *rig.Cluster
	proxies []*proxy.Proxy
	ledger  *ledger

	publishers  []*process
	longRunning []*process // workers that are never signalled, so that a leak would add up
	signalled   []*process
	partitions  []*partitionWatch

	restarts      int
	awaitFailover func() error  // if set, the next awaitWork waits for it before it times the keyed workers and the partitions
	resumed       time.Duration // the slowest, for the present fault
	results       []result
}

func run(ctx context.Context) (err error) {
	kinds, err := chosenFaults(*only)
	chosen, loadErr := chosenWorkload(*load)
	if err != nil || loadErr != nil || *rate < 1 || flag.NArg() > 0 {
		return errors.Join(err, loadErr, errors.New("see -help"))
	}
	c := &campaign{workload: chosen, random: rand.New(rand.NewPCG(*seed, 0)), ledger: new(ledger)}
	c.ctx, c.abort = context.WithCancelCause(ctx)
	defer c.abort(nil)
	log.Printf("seed %d; starting the cluster", *seed)
	if c.cluster, err = rig.StartCluster(3); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.tearDown()) }()
	if err := c.setUp(); err != nil {
		return err
	}

	// Usage is first taken once every worker has failed a message and so has both its sockets.
	if err := c.awaitMorePublished(3 * poisonEvery); err != nil {
		return err
	}
	if err := c.warmStandby(); err != nil {
		return err
	}
	before, err := c.idleUsage()
	if err != nil {
		return err
	}
	c.setPublishing(true)
	if err := c.awaitWork(c.cluster.Nodes); err != nil { // or the first fault would find nothing in flight
		return err
	}
	var round []fault
	for i := range *faultCount {
		if len(round) == 0 {
			round = append(round, kinds...)
			c.random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
		}
		if err := c.inject(round[0], i); err != nil {
			return fmt.Errorf("%s: %w", round[0].name, err)
		}
		round = round[1:]
	}
	if err := c.awaitConfirmed(*messages); err != nil {
		return err
	}
	after, err := c.idleUsage()
	return errors.Join(err, c.report(before, after))
}

func (c *campaign) setUp() error {
	for _, n := range c.cluster.Nodes {
		p, err := proxy.New(n.Addr())
		if err != nil {
			return err
		}
		c.proxies = append(c.proxies, p)
	}
	if err := c.declare(); err != nil {
		return err
	}
	for _, kind := range c.kinds() {
		go c.collectDeadLetters(kind)
	}
	c.addProcesses()
	for _, p := range c.processes() {
		if err := c.start(p); err != nil {
			return err
		}
	}
	c.setPublishing(true)
	return nil
}

// warmStandby makes the long-running keyed worker the active one, until it has dead-lettered a message.
func (c *campaign) warmStandby() error {
	if err := c.awaitWork(c.cluster.Nodes); err != nil {
		return err
	}
	if err := c.replaceWorkers(syscall.SIGTERM); err != nil {
		return err
	}
	return c.awaitMorePublished(2 * len(queues) * poisonEvery)
}

// awaitMorePublished waits for about n more confirms in the main workload.
func (c *campaign) awaitMorePublished(n int) error {
	if c.partitioned && len(c.queues) > 0 {
		n += n / sideShare
	}
	return c.awaitConfirmed(c.ledger.totals().confirmed + n)
}

func (c *campaign) tearDown() error {
	c.abort(nil)
	for _, p := range c.processes() {
		_ = p.stop(syscall.SIGKILL)
	}
	for _, p := range c.proxies {
		p.Close()
	}
	return c.cluster.Stop()
}

// inject runs one fault, once its share of the messages has been published.
func (c *campaign) inject(f fault, i int) error {
	if err := c.awaitConfirmed(i * *messages / *faultCount); err != nil {
		return err
	}
	c.resumed = 0
	c.takeLongestGap()
	began, duplicates := time.Now(), c.ledger.totals().duplicates
	if err := f.run(c); err != nil {
		return err
	}
	if err := c.awaitWork(c.cluster.Nodes); err != nil {
		return err
	}
	// Messages that the fault requeued are handled before the next fault, so their duplicates
	// count for this one.
	if err := c.catchUp(); err != nil {
		return err
	}
	now := c.ledger.totals()
	r := result{f.name, now.duplicates - duplicates, c.resumed, c.takeLongestGap()}
	c.results = append(c.results, r)
	log.Printf("%3d %-9s took %3.0fs; resumed in %4.1fs; a partition stood for %4.1fs; %5d duplicates; %d confirmed",
		i+1, f.name, time.Since(began).Seconds(), r.resumed.Seconds(), r.gap.Seconds(), r.duplicates, now.confirmed)
	return nil
}

func (c *campaign) awaitConfirmed(n int) error {
	limit := time.Minute + 10*time.Second*time.Duration(n / *rate)
	return c.until(fmt.Sprint(n, " are confirmed"), limit, func() bool { return c.ledger.totals().confirmed >= n })
}

// until polls for a condition.
func (c *campaign) until(what string, limit time.Duration, holds func() bool) error {
	for deadline := time.Now().Add(limit); !holds(); {
		if time.Now().After(deadline) {
			return fmt.Errorf("timed out after %v waiting until %s", limit, what)
		}
		if err := c.sleep(20 * time.Millisecond); err != nil {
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

func chosenFaults(names string) (chosen []fault, _ error) {
	if names == "" {
		return faults, nil
	}
	for entry := range strings.SplitSeq(names, ",") {
		name, count, _ := strings.Cut(entry, "=")
		times, err := strconv.Atoi(cmp.Or(count, "1"))
		if err != nil || times < 1 {
			return nil, fmt.Errorf("%q has no valid count", entry)
		}
		i := slices.IndexFunc(faults, func(f fault) bool { return f.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no fault %q", name)
		}
		chosen = append(chosen, slices.Repeat(faults[i:i+1], times)...)
	}
	return chosen, nil
}
