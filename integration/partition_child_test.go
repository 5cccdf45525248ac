package integration_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/publisher"
)

func init() { children["member"] = childMember }

const (
	fleetPartitions, fleetKeys = 12, 1000

	// fleetSlowJob outlasts the half second for which a new owner holds back redeliveries.
	// With a shorter job, a handover that did not wait would show no overlap.
	fleetSlowJob = 900 * time.Millisecond
)

// A memberSpec tells a child what to run.
type memberSpec struct {
	Name, URL, Queue, Events string
	Job, SlowJob             time.Duration // the second is for messages of type jobSlow
}

// A memberEvent is a line in the file that all the members of a fleet append to.
type memberEvent struct {
	What, Member string
	At           time.Time

	// For "start", and for "done" or "failed".
	ID  int    `json:",omitempty"`
	Key string `json:",omitempty"`

	// For "status".
	View *groupView `json:",omitempty"`
}

// A groupView is the part of Status that changes only with the group. Members are named by process ID.
type groupView struct {
	Members, Owners []int // an owner is 0 if none is known
	Mine            []int
}

func viewOf(g *health.Group) *groupView {
	pid := func(name string) int {
		_, rest, _ := strings.Cut(name, "/")
		number, _, _ := strings.Cut(rest, "/")
		n, _ := strconv.Atoi(number)
		return n
	}
	v := new(groupView)
	for _, name := range g.Members {
		v.Members = append(v.Members, pid(name))
	}
	for _, p := range g.Partitions {
		if v.Owners = append(v.Owners, pid(p.Owner)); p.Mine {
			v.Mine = append(v.Mine, p.Number)
		}
	}
	return v
}

func (v *groupView) equal(w *groupView) bool {
	return slices.Equal(v.Members, w.Members) && slices.Equal(v.Owners, w.Owners) && slices.Equal(v.Mine, w.Mine)
}

func appendEvent(file *os.File, e memberEvent) {
	e.At = time.Now()
	_ = json.NewEncoder(file).Encode(e) // in one write
}

// childMember consumes a partitioned queue until SIGTERM, or until its input closes.
func childMember(args []string) error {
	var spec memberSpec
	if err := json.Unmarshal([]byte(args[0]), &spec); err != nil {
		return err
	}
	events, err := os.OpenFile(spec.Events, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); stop() }()

	conn, err := broker.Dialer{Logger: slog.New(slog.NewTextHandler(os.Stderr, nil))}.Dial(ctx, spec.URL)
	if err != nil {
		return err
	}
	defer conn.Close()
	c, err := consumer.New(ctx, conn, consumer.Config{Queue: spec.Queue, Partitions: fleetPartitions, Workers: 8})
	if err != nil {
		return err
	}
	appendEvent(events, memberEvent{What: "joins", Member: spec.Name})
	go func() {
		for last := new(groupView); ; time.Sleep(50 * time.Millisecond) {
			if g := c.Status().Group; g != nil && !viewOf(g).equal(last) {
				last = viewOf(g)
				appendEvent(events, memberEvent{What: "status", Member: spec.Name, View: last})
			}
		}
	}()
	return c.Run(ctx, func(_ context.Context, e *envelope.Envelope) error {
		event := memberEvent{What: "start", Member: spec.Name, Key: e.RoutingKey}
		event.ID, _ = strconv.Atoi(e.ID)
		appendEvent(events, event)
		if e.Type == jobSlow {
			time.Sleep(spec.SlowJob)
		} else {
			time.Sleep(spec.Job)
		}
		err := e.Ack()
		if event.What = "done"; err != nil {
			event.What = "failed"
		}
		appendEvent(events, event)
		return err
	})
}

// A fleet runs the members of a partitioned queue as processes, and follows what they do.
type fleet struct {
	*bed
	spec    memberSpec
	pub     *publisher.Publisher
	sent    journal[fleetMessage] // a message's ID is its index here, plus one
	members map[string]*fleetMember
	alive   []*fleetMember // the oldest first; none of them has been told to stop

	file    *os.File
	unread  *bufio.Reader
	partial []byte // of a line that is being written
	events  []memberEvent
	done    map[int]bool // by ID

	doneCount atomic.Int64 // for other goroutines
}

type fleetMessage struct {
	key string
	at  time.Time
}

type fleetMember struct {
	name   string
	cmd    *exec.Cmd
	ended  chan struct{}
	joined time.Time // when it called Run
	view   *groupView
}

func (m *fleetMember) pid() int { return m.cmd.Process.Pid }

func partitionOf(key string) int { return partition.Of(key, fleetPartitions) }

// newFleet declares the queue. Each handler run will take as long as job.
func newFleet(t *testing.T, job time.Duration) *fleet {
	t.Helper()
	if testing.Short() {
		t.Skip("it takes many seconds")
	}
	b := &bed{t: t, queue: mq.PartitionedQueue(t, fleetPartitions), url: mq.URL(t), logs: rig.NewLogs(t), ctx: t.Context()}
	b.dlq, b.conn = b.queue+".dlq", b.dial(b.url)
	f := &fleet{bed: b, members: map[string]*fleetMember{}, done: map[int]bool{}}
	f.spec = memberSpec{URL: b.url, Queue: b.queue, Events: filepath.Join(t.TempDir(), "events"), Job: job, SlowJob: fleetSlowJob}
	var err error
	f.file, err = os.OpenFile(f.spec.Events, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	f.must(err)
	reading, err := os.Open(f.spec.Events)
	f.must(err)
	f.unread = bufio.NewReader(reading)
	t.Cleanup(func() { _, _ = f.file.Close(), reading.Close() })
	f.pub, err = publisher.New(f.ctx, f.conn, publisher.Config{Exchange: f.queue, Partitions: fleetPartitions})
	f.must(err)
	return f
}

// start returns once that many more members have called Run, with the time at which the last did.
func (f *fleet) start(n int) (joined time.Time) {
	f.t.Helper()
	for range n {
		f.alive = append(f.alive, f.spawn())
	}
	f.until("the new members have started", func() bool {
		return !slices.ContainsFunc(f.alive, func(m *fleetMember) bool { return m.joined.IsZero() })
	})
	slices.SortFunc(f.alive, func(a, b *fleetMember) int { return a.joined.Compare(b.joined) })
	return f.alive[len(f.alive)-1].joined
}

func (f *fleet) spawn() *fleetMember {
	f.t.Helper()
	spec := f.spec
	spec.Name = "m" + strconv.Itoa(len(f.members))
	arg, err := json.Marshal(spec)
	f.must(err)
	m := &fleetMember{name: spec.Name, cmd: childCommand(f.t, "member", string(arg)), ended: make(chan struct{}), view: new(groupView)}
	var log strings.Builder
	m.cmd.Stderr, m.cmd.Env = &log, append(m.cmd.Env, "GORACE=atexit_sleep_ms=0")
	_, err = m.cmd.StdinPipe()
	f.must(errors.Join(err, m.cmd.Start()))
	go func() { _ = m.cmd.Wait(); close(m.ended) }()
	f.t.Cleanup(func() {
		_ = m.cmd.Process.Kill()
		if <-m.ended; strings.Contains(log.String(), "DATA RACE") { // a kill would hide it
			f.t.Errorf("%s has a data race", m.name)
		}
		if f.t.Failed() && log.Len() > 0 {
			f.t.Logf("the log of %s:\n%s", m.name, &log)
		}
	})
	f.members[m.name] = m
	return m
}

// stop signals members, and waits for them to end. It returns the time of the signal.
func (f *fleet) stop(sig syscall.Signal, members ...*fleetMember) time.Time {
	f.t.Helper()
	members, at := slices.Clone(members), time.Now()
	for _, m := range members {
		// First, since others may take over before the process is seen to have ended.
		appendEvent(f.file, memberEvent{What: sig.String(), Member: m.name})
		f.must(m.cmd.Process.Signal(sig))
	}
	f.alive = slices.DeleteFunc(f.alive, func(m *fleetMember) bool { return slices.Contains(members, m) })
	for _, m := range members {
		if rig.Receive(f.t, m.name+" to end", m.ended); sig == syscall.SIGTERM && !m.cmd.ProcessState.Success() {
			f.t.Errorf("%s has ended with %v", m.name, m.cmd.ProcessState)
		}
	}
	return at
}

// until is rig.Eventually for a condition on the events.
func (f *fleet) until(what string, cond func() bool) {
	f.t.Helper()
	rig.Eventually(f.t, what, func() bool { f.readEvents(); return cond() })
}

func (f *fleet) readEvents() {
	for {
		line, err := f.unread.ReadBytes('\n')
		if f.partial = append(f.partial, line...); err != nil {
			return
		}
		var e memberEvent
		f.must(json.Unmarshal(f.partial, &e))
		f.events, f.partial = append(f.events, e), nil
		switch m := f.members[e.Member]; e.What {
		case "joins":
			m.joined = e.At
		case "status":
			m.view = e.View
		case "done":
			f.done[e.ID] = true
			f.doneCount.Store(int64(len(f.done)))
		}
	}
}

// fleetKey returns the key of the nth message. Every other message has one of a few busy
// keys, so that a window holds several of the same key, and a change of order shows.
func fleetKey(n int) string {
	if n%2 == 0 {
		return "k" + strconv.Itoa(n/2%48)
	}
	return "k" + strconv.Itoa(n/2%fleetKeys)
}

// send is safe from many goroutines. IDs are in the order of publication.
func (f *fleet) send(key, kind string) (id int, err error) {
	f.sent.mu.Lock()
	defer f.sent.mu.Unlock()
	f.sent.items = append(f.sent.items, fleetMessage{key, time.Now()})
	id = len(f.sent.items)
	_, err = f.pub.Send(f.ctx, key, envelope.Message{ID: strconv.Itoa(id), Type: kind})
	return id, err
}

// produce sends 200 messages a second until stop is called. One in 199 is slow. It sends
// fewer if the broker or the members fall behind, or a busy machine would never catch up.
func (f *fleet) produce() (stop func()) {
	running, cancel := context.WithCancel(f.ctx)
	result := make(chan error, 1)
	go func() {
		const gap, burst, mostAhead = 40 * time.Millisecond, 8, 800
		var err error
		for n := 0; err == nil && running.Err() == nil; {
			next := time.Now().Add(gap)
			for last := n + burst; n < last && err == nil && n < int(f.doneCount.Load())+mostAhead; {
				n++
				_, err = f.send(fleetKey(n), map[bool]string{true: jobSlow}[n%199 == 0])
			}
			err = errors.Join(err, f.pub.Flush(f.ctx))
			time.Sleep(time.Until(next))
		}
		result <- err
	}()
	return func() {
		cancel()
		f.must(rig.Receive(f.t, "the producer to stop", result))
	}
}

// finish waits until every message has succeeded, stops the members, and checks that they leave nothing behind.
func (f *fleet) finish() {
	f.t.Helper()
	f.must(f.pub.Close(f.ctx))
	for sent := len(f.sent.all()); len(f.done) < sent; {
		before := len(f.done)
		f.until("the last "+strconv.Itoa(sent-before)+" messages succeed", func() bool { return len(f.done) > before })
	}
	queues := partition.Layout{Name: f.queue, Count: fleetPartitions}.QueueNames()
	f.until("no repeat is left", func() bool {
		return !slices.ContainsFunc(queues, func(queue string) bool { return mq.Ready(f.t, queue) > 0 })
	})
	f.stop(syscall.SIGTERM, f.alive...)
	f.readEvents()
	for _, queue := range queues {
		f.holds(queue, 0)
		f.holds(queue+".suspects", 0)
	}
	f.holds(f.dlq, 0)
}
