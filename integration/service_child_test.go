package integration_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/service"
)

func init() { children["service"] = childService }

// A message's type says what the child's handler does. The first four run until deployment.finishJobs.
const (
	jobHeeds    = "heeds"    // returns the error of its context
	jobDeaf     = "deaf"     // ignores its context
	jobRequeues = "requeues" // calls Requeue when the drain begins
	jobSends    = "sends"    // ends with a Send to serviceSpec.Out, and does not wait for the confirm
	jobSlow     = "slow"     // outlasts jobDeadly
	jobDeadly   = "deadly"   // ends the process with deadlyExit

	deadlyExit = 3
)

// A serviceSpec tells a child what to run.
type serviceSpec struct {
	Name, URL, Dir string
	Queues         []string
	Keyed, Out     string // queues
	Drain          time.Duration
}

// A serviceEvent is a line in the file that all the children of a test append to.
type serviceEvent struct {
	What, Replica string
	ID, Key       string
	Attempt       int
	Counters      health.Counters
}

type serviceChild struct {
	serviceSpec
	events *os.File
	out    *publisher.Publisher
}

func childService(args []string) (err error) {
	var c serviceChild
	if err = json.Unmarshal([]byte(args[0]), &c.serviceSpec); err != nil {
		return err
	}
	if c.events, err = os.OpenFile(filepath.Join(c.Dir, "events"), os.O_WRONLY|os.O_APPEND, 0); err != nil {
		return err
	}
	ctx := context.Background()
	svc, err := service.New(ctx, service.Config{
		URLs: []string{c.URL}, Workers: 16, Drain: c.Drain, Addr: "127.0.0.1:0", Environ: []string{},
		Dialer: broker.Dialer{Logger: slog.New(slog.NewTextHandler(os.Stderr, nil))},
	})
	if err != nil {
		return err
	}
	if c.out, err = svc.Publisher(ctx, publisher.Config{}); err != nil {
		return err
	}
	for _, queue := range c.Queues {
		cfg := consumer.Config{Queue: queue}
		if queue == c.Keyed {
			cfg.Key = byCorrelation
		}
		svc.Handle(cfg, c.handle)
	}
	err = svc.Run(ctx)
	for _, s := range svc.Statuses() {
		c.note(serviceEvent{What: "counted", Counters: s.Counters})
	}
	if errors.As(err, new(*health.DrainError)) {
		c.note(serviceEvent{What: "out of time"})
	}
	return err
}

func (c *serviceChild) note(e serviceEvent) {
	e.Replica = c.Name
	_ = json.NewEncoder(c.events).Encode(e) // in one write
}

func (c *serviceChild) handle(ctx context.Context, e *envelope.Envelope) (err error) {
	event := serviceEvent{What: "start", ID: e.ID, Key: e.CorrelationID, Attempt: e.Attempt}
	c.note(event)
	switch e.Type {
	case jobHeeds:
		if !c.work(ctx.Done()) {
			return ctx.Err()
		}
	case jobDeaf:
		c.work(nil)
	case jobRequeues:
		if !c.work(e.Draining()) {
			return e.Requeue()
		}
	case jobSends:
		c.work(nil)
		_, err = c.out.Send(ctx, c.Out, envelope.Message{ID: e.ID})
	case jobSlow:
		time.Sleep(1500 * time.Millisecond)
	case jobDeadly:
		time.Sleep(200 * time.Millisecond) // for the other queues' handlers to start
		os.Exit(deadlyExit)
	default:
		time.Sleep(2 * time.Millisecond)
	}
	if err == nil {
		err = e.Ack()
	}
	if event.What = "acked"; err == nil {
		c.note(event)
	}
	return err
}

// work reports whether the test has let the job finish before stop was closed.
func (c *serviceChild) work(stop <-chan struct{}) bool {
	for {
		if _, err := os.Stat(filepath.Join(c.Dir, "finish")); err == nil {
			return true
		}
		select {
		case <-stop:
			return false
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// A deployment runs the replicas of a service. They reach the broker through the bed's proxy.
type deployment struct {
	*bed
	spec     serviceSpec
	replicas []*replica // all that it has started

	seen []serviceEvent
	read int // bytes of the file that are in seen
}

// newDeployment declares that many queues. The first is the bed's, and the third has a Key.
func newDeployment(t *testing.T, queues int, drain time.Duration) *deployment {
	t.Helper()
	d := &deployment{bed: newBed(t, "quorum")}
	d.conn = d.dial(mq.URL(t)) // so that the proxy's faults reach only the replicas
	d.spec = serviceSpec{URL: d.url, Dir: t.TempDir(), Queues: []string{d.queue}, Drain: drain}
	for len(d.spec.Queues) < queues {
		d.spec.Queues = append(d.spec.Queues, mq.Queue(t))
	}
	for i, queue := range d.spec.Queues {
		if i == 2 {
			d.spec.Keyed = queue
		}
		d.must(d.conn.DeclareQueue(d.ctx, queue, broker.QueueOptions{SingleActiveConsumer: queue == d.spec.Keyed}))
	}
	d.must(os.WriteFile(filepath.Join(d.spec.Dir, "events"), nil, 0o600))
	return d
}

// send publishes a job, with its ID as its key.
func (d *deployment) send(queue, kind, id string) {
	d.t.Helper()
	mq.Publish(d.t, "", queue, amqp.Publishing{MessageId: id, CorrelationId: id, Type: kind, DeliveryMode: amqp.Persistent})
}

func (d *deployment) finishJobs() {
	d.must(os.WriteFile(filepath.Join(d.spec.Dir, "finish"), nil, 0o600))
}

// events returns those of one kind so far, in the order in which they happened.
func (d *deployment) events(what string) []serviceEvent {
	time.Sleep(10 * time.Millisecond) // it is polled, and reads the whole file
	text, err := os.ReadFile(filepath.Join(d.spec.Dir, "events"))
	d.must(err)
	for line := range strings.Lines(string(text[d.read:])) {
		if strings.HasSuffix(line, "\n") {
			var e serviceEvent
			d.must(json.Unmarshal([]byte(line), &e))
			d.seen, d.read = append(d.seen, e), d.read+len(line)
		}
	}
	return slices.DeleteFunc(slices.Clone(d.seen), func(e serviceEvent) bool { return e.What != what })
}

// replicasThat returns, for each message, who has noted that event.
func (d *deployment) replicasThat(what string) map[string][]string {
	names := map[string][]string{}
	for _, e := range d.events(what) {
		names[e.ID] = append(names[e.ID], e.Replica)
	}
	return names
}

func (d *deployment) awaitEvent(what string, ids ...string) {
	d.t.Helper()
	rig.Eventually(d.t, fmt.Sprintf("%q is noted for %d messages", what, len(ids)), func() bool {
		noted := d.replicasThat(what)
		return !slices.ContainsFunc(ids, func(id string) bool { return noted[id] == nil })
	})
}

// checkNoAttemptSpent looks at every handler run, and at what the replicas have counted.
func (d *deployment) checkNoAttemptSpent() {
	d.t.Helper()
	for _, e := range d.events("start") {
		if e.Attempt != 1 {
			d.t.Errorf("%s ran %s as attempt %d", e.Replica, e.ID, e.Attempt)
		}
	}
	for _, e := range d.events("counted") {
		if c := e.Counters; c.Retried+c.Postponed+c.DeadLettered+c.Dropped+c.Losses > 0 {
			d.t.Errorf("%s has counted %+v", e.Replica, c)
		}
	}
}

// checkLeft is bed.left for any of the queues.
func (d *deployment) checkLeft(queue string, ready, dead int) {
	d.t.Helper()
	b := *d.bed
	b.queue, b.dlq = queue, queue+".dlq"
	b.left(ready, dead)
	b.holds(queue+".suspects", 0)
}

// A replica is one process of a deployment.
type replica struct {
	d     *deployment
	name  string
	cmd   *exec.Cmd
	ended chan struct{}
}

func (d *deployment) start() *replica {
	d.t.Helper()
	spec := d.spec
	spec.Name = "r" + strconv.Itoa(len(d.replicas))
	arg, err := json.Marshal(spec)
	d.must(err)
	log, err := os.Create(filepath.Join(spec.Dir, spec.Name))
	d.must(err)
	r := &replica{d: d, name: spec.Name, cmd: childCommand(d.t, "service", string(arg)), ended: make(chan struct{})}
	r.cmd.Stderr, r.cmd.Env = log, append(r.cmd.Env, "GORACE=atexit_sleep_ms=0")
	d.must(errors.Join(r.cmd.Start(), log.Close()))
	go func() { _ = r.cmd.Wait(); close(r.ended) }()
	d.t.Cleanup(func() {
		_ = r.cmd.Process.Kill()
		if <-r.ended; strings.Contains(r.log(), "DATA RACE") { // a failing exit code would hide it
			d.t.Errorf("%s has a data race", r.name)
		}
		if d.t.Failed() {
			d.t.Logf("the log of %s:\n%s", r.name, r.log())
		}
	})
	d.replicas = append(d.replicas, r)
	return r
}

func (r *replica) log() string {
	text, err := os.ReadFile(filepath.Join(r.d.spec.Dir, r.name))
	r.d.must(err)
	return string(text)
}

func (r *replica) hasEnded() bool {
	select {
	case <-r.ended:
		return true
	default:
		return false
	}
}

func (r *replica) signal(sig os.Signal) {
	r.d.t.Helper()
	r.d.must(r.cmd.Process.Signal(sig))
}

// exitCode waits for the process to end. It returns -1 if a signal has killed it.
func (r *replica) exitCode() int {
	r.d.t.Helper()
	rig.Receive(r.d.t, r.name+" to end", r.ended)
	return r.cmd.ProcessState.ExitCode()
}

func (r *replica) exitsWith(want int) {
	r.d.t.Helper()
	if got := r.exitCode(); got != want {
		r.d.t.Fatalf("%s has ended with code %d, want %d", r.name, got, want)
	}
}

var probeAddress = regexp.MustCompile(`serving probes" address=(\S+)\n`)

// probe returns the status code of /livez or /readyz.
func (r *replica) probe(path string) int {
	r.d.t.Helper()
	var address []string
	rig.Eventually(r.d.t, r.name+" serves probes", func() bool {
		address = probeAddress.FindStringSubmatch(r.log())
		return address != nil
	})
	request, err := http.NewRequestWithContext(r.d.ctx, http.MethodGet, "http://"+address[1]+path, nil)
	r.d.must(err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	r.d.must(err)
	r.d.must(response.Body.Close())
	return response.StatusCode
}

func (r *replica) awaitReadiness(code int) *replica {
	r.d.t.Helper()
	rig.Eventually(r.d.t, fmt.Sprint("/readyz of ", r.name, " is ", code), func() bool { return r.probe("/readyz") == code })
	return r
}
