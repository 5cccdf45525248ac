package integration_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
)

func init() { children["worker"] = childWorker }

func byCorrelation(e *envelope.Envelope) string { return e.CorrelationID }

// childWorker consumes until its input closes. It appends a line to a file as
// each handler starts and ends, which puts those of all processes in one order.
// A message's type says what it does.
func childWorker(args []string) error {
	url, queue, kind, path, keyed := args[0], args[1], args[2], args[3], args[4] == "true"
	events, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); stop() }()

	conn, err := broker.Dialer{Heartbeat: 2 * time.Second, Logger: slog.New(slog.NewTextHandler(io.Discard, nil))}.Dial(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close()
	cfg := consumer.Config{Queue: queue, QueueOptions: broker.QueueOptions{Type: broker.QueueType(kind)}, Workers: 8, Retry: every(0, 5)}
	if keyed {
		cfg.Key = byCorrelation
	}
	c, err := consumer.New(ctx, conn, cfg)
	if err != nil {
		return err
	}
	return c.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
		note := func(what string) { _, _ = fmt.Fprintln(events, what, e.CorrelationID, e.ID) }
		if e.Type == "deadly" {
			os.Exit(3)
		}
		note("start")
		time.Sleep(2 * time.Millisecond)
		if e.Type == "flaky" && e.Attempt == 1 {
			note("fail")
			return errBoom
		}
		note("done")
		return e.Ack()
	})
}

// A crew runs worker processes on one queue.
type crew struct {
	*bed
	path  string
	keyed bool
}

type process struct {
	input io.Closer
	ended chan error
}

func newCrew(b *bed, keyed bool) *crew {
	c := &crew{bed: b, path: filepath.Join(b.t.TempDir(), "events"), keyed: keyed}
	b.must(os.WriteFile(c.path, nil, 0o600))
	b.cfg.QueueOptions.SingleActiveConsumer = keyed
	b.must(b.conn.DeclareQueue(b.ctx, b.queue, b.cfg.QueueOptions))
	return c
}

// send publishes the messages numbered from one number up to another.
func (c *crew) send(from, to, keys int, kind func(i int) string) {
	var messages []amqp.Publishing
	for i := from; i < to; i++ {
		messages = append(messages, amqp.Publishing{MessageId: strconv.Itoa(i), CorrelationId: fmt.Sprint("k", i*7%keys), Type: kind(i), DeliveryMode: amqp.Persistent})
	}
	mq.Publish(c.t, "", c.queue, messages...)
}

func (c *crew) start() *process {
	cmd := childCommand(c.t, "worker", c.url, c.queue, c.kind, c.path, strconv.FormatBool(c.keyed))
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	c.must(errors.Join(err, cmd.Start()))
	p := &process{input, make(chan error, 1)}
	waited := make(chan struct{})
	go func() { p.ended <- cmd.Wait(); close(waited) }()
	c.t.Cleanup(func() { _ = cmd.Process.Kill(); <-waited })
	return p
}

func (c *crew) stop(p *process) {
	c.t.Helper()
	_ = p.input.Close()
	c.must(rig.Receive(c.t, "the process to drain", p.ended))
}

// replace starts a process in place of one that has ended. The death is noted
// here: a dying process's other handlers run on past any line of its own.
func (c *crew) replace() *process {
	events, err := os.OpenFile(c.path, os.O_WRONLY|os.O_APPEND, 0)
	c.must(err)
	_, err = fmt.Fprintln(events, "died - -")
	c.must(errors.Join(err, events.Close()))
	return c.start()
}

func (c *crew) events() (events [][]string) {
	text, err := os.ReadFile(c.path)
	c.must(err)
	for _, line := range strings.Split(string(text), "\n") {
		if fields := strings.Fields(line); len(fields) == 3 {
			events = append(events, fields)
		}
	}
	return events
}

// done returns how many different messages have succeeded.
func (c *crew) done() int {
	time.Sleep(20 * time.Millisecond) // it is polled, and reads the whole file
	ids := map[string]bool{}
	for _, event := range c.events() {
		if event[0] == "done" {
			ids[event[2]] = true
		}
	}
	return len(ids)
}

// checkOrder checks that each key's handlers never overlap, and that its first
// successes are in order.
func (c *crew) checkOrder() (repeats int) {
	running, latest, succeeded := map[string]string{}, map[string]int{}, map[string]bool{}
	for _, event := range c.events() {
		what, key, id := event[0], event[1], event[2]
		switch n, _ := strconv.Atoi(id); {
		case what == "died":
			clear(running)
		case what == "start" && running[key] != "":
			c.t.Fatalf("%s started while %s, of the same key, was running", id, running[key])
		case what == "start":
			running[key] = id
		case what == "done" && !succeeded[id] && n < latest[key]:
			c.t.Fatalf("%s first succeeded after %d, of the same key", id, latest[key])
		case what == "done" && !succeeded[id]:
			succeeded[id], latest[key], running[key] = true, n, ""
		case what == "done":
			repeats++
			fallthrough
		default:
			running[key] = ""
		}
	}
	return repeats
}

func TestKeyOrderThroughCutsAndARollingRestart(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		const n = 20_000
		c := newCrew(b, true)
		crew := []*process{c.start(), c.start()}
		restart := func(i int) func() { return func() { c.stop(crew[i]); crew[i] = c.start() } }
		faults := []func(){b.proxy.Cut, b.proxy.Cut, restart(0), b.proxy.CutClientSide, b.proxy.Cut, restart(1), b.proxy.Cut}
		struck := 0
		for i, fault := range faults { // each strikes while its share of the messages is being handled
			from, to := n*i/len(faults), n*(i+1)/len(faults)
			rig.Eventually(t, "both are connected", func() bool { return c.done() == from && b.proxy.Open() >= 3 }) // with the bed's own
			c.send(from, to, 200, func(i int) string { return map[bool]string{true: "flaky"}[i*31%199 < 10] })
			rig.Eventually(t, "work is flowing", func() bool { return c.done() > from })
			if c.done() < to {
				struck++
			}
			fault()
		}
		rig.Eventually(t, "all have succeeded", func() bool { return c.done() == n })
		c.stop(crew[0])
		c.stop(crew[1])
		if repeats := c.checkOrder(); struck == 0 {
			t.Error("every fault came after its traffic")
		} else {
			t.Logf("%d of %d faults struck mid-traffic; %d messages succeeded twice", struck, len(faults), repeats)
		}
		b.holds(b.dlq, 0)
	})
}

func TestAMessageThatKillsTheProcessIsParkedAlone(t *testing.T) {
	t.Parallel()
	for _, keyed := range []bool{false, true} {
		t.Run(fmt.Sprint("keyed ", keyed), func(t *testing.T) {
			t.Parallel()
			const n, deadly, keys = 1000, 500, 6 // fewer keys than workers, so that equal ones meet
			c := newCrew(newBed(t, "quorum"), keyed)
			c.send(0, n, keys, func(i int) string { return map[int]string{deadly: "deadly"}[i] })
			settled := func() bool { return c.done() == n-1 && mq.Ready(t, c.dlq) > 0 }
			restarts, p := 0, c.start()
			for !settled() { // a wait for each life, since starting a process is slow on a busy machine
				rig.Eventually(t, "the process dies, or the others are handled and one is parked", func() bool { return len(p.ended) > 0 || settled() })
				if len(p.ended) > 0 {
					err := <-p.ended
					var exit *exec.ExitError
					if restarts++; restarts > 12 || !errors.As(err, &exit) || exit.ExitCode() != 3 {
						t.Fatalf("end number %d was %v", restarts, err)
					}
					p = c.replace()
				}
			}
			c.stop(p)
			if t.Log(restarts, "restarts"); keyed {
				c.checkOrder()
			}

			dead, err := dlx.New(c.ctx, c.conn, dlx.Config{Queue: c.queue})
			c.must(err)
			for l, err := range dead.Browse(c.ctx, dlx.Filter{}) {
				if c.must(err); l.ID != strconv.Itoa(deadly) || !strings.Contains(l.Error, "the only one running") || l.RoutingKey != c.queue {
					t.Errorf("parked %+v", l)
				}
			}
			c.holds(c.dlq, 1)
			c.holds(c.queue+".suspects", 0)
		})
	}
}
