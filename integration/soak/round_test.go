package soak_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/publisher"
)

// cutEvery is how many rounds there are to each cut. The first round has one, so the warm-up has one too.
const cutEvery = 4

var force = broker.DeleteQueueOptions{Force: true}

// playRound runs every scenario once, all overlapping, and returns when they have removed what they made.
func (w *world) playRound(random *rand.Rand) {
	cut := w.rounds%cutEvery == 0
	w.rounds++
	var running sync.WaitGroup
	for _, s := range scenarios {
		r := w.newRun(s.name, random, cut)
		running.Go(func() {
			time.Sleep(r.upTo(200 * time.Millisecond))
			r.play(s.play)
		})
	}
	if cut {
		time.Sleep(time.Duration(random.Int64N(int64(600 * time.Millisecond))))
		w.cut()
	}
	running.Wait()
	// This comes last, so that what opens on first use is open again after a cut.
	r := w.newRun("steady", random, cut)
	running.Go(func() { r.play(steady) })
	running.Wait()
}

func (w *world) cut() {
	w.noCut.Lock()
	defer w.noCut.Unlock()
	before := w.conn.Status().Reconnects
	for _, p := range w.proxies {
		p.Cut()
	}
	w.totals.cuts.Add(1)
	for deadline := time.Now().Add(rig.Timeout); ; time.Sleep(pollInterval) {
		if s := w.conn.Status(); s.Connected && s.Reconnects > before {
			return
		} else if time.Now().After(deadline) {
			w.t.Errorf("round %d: no reconnect after a cut: %+v", w.rounds, s)
			return
		}
	}
}

const pollInterval = 20 * time.Millisecond

// A run is one scenario in one round. Its methods end its goroutine if they fail.
type run struct {
	*world
	ctx    context.Context
	queue  string // a name that has not been used before
	random *rand.Rand
	cut    bool // this round has a cut
	before int  // the reconnects of the Conn at its start
	ledger *rig.Ledger
	sent   int
}

func (w *world) newRun(scenario string, random *rand.Rand, cut bool) *run {
	return &run{
		world: w, queue: fmt.Sprintf("%s.%d.%s", w.name, w.rounds, scenario),
		random: rand.New(rand.NewPCG(random.Uint64(), 0)), cut: cut, before: w.conn.Status().Reconnects, ledger: new(rig.Ledger),
	}
}

// isCut is also true if the broker has closed the connection, as RabbitMQ 4.2 can when an exchange is bound and deleted at once.
func (r *run) isCut() bool {
	status := r.conn.Status()
	return r.cut || !status.Connected || status.Reconnects > r.before
}

func (r *run) play(scenario func(*run)) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*rig.Timeout)
	defer cancel()
	r.ctx = ctx
	scenario(r)
	repeated := r.ledger.Duplicates()
	if len(r.ledger.Lost()) > 0 || r.ledger.Distinct() != r.sent || len(repeated) > 0 && !r.isCut() {
		r.must(fmt.Errorf("%v, and %d different ones handled", r.ledger, r.ledger.Distinct()))
	}
	r.totals.messages.Add(int64(r.sent))
	r.totals.repeats.Add(int64(len(repeated)))
}

func (r *run) must(err error) {
	if err != nil {
		r.t.Helper()
		r.t.Errorf("%s: %v", r.queue, err)
		runtime.Goexit()
	}
}

// do calls f once, or in a round with a cut until it succeeds.
func (r *run) do(f func() error) {
	err := f()
	for err != nil && r.isCut() && r.ctx.Err() == nil {
		time.Sleep(5 * pollInterval)
		err = f()
	}
	r.must(err)
}

func (r *run) until(what string, done func() bool) {
	for !done() {
		if r.ctx.Err() != nil {
			r.must(fmt.Errorf("timed out waiting until %s: %v", what, r.ledger))
		}
		time.Sleep(pollInterval)
	}
}

func (r *run) awaitHandled() {
	r.until("every message is handled", func() bool { return len(r.ledger.Lost()) == 0 })
}

func (r *run) upTo(d time.Duration) time.Duration { return time.Duration(r.random.Int64N(int64(d))) }

// message returns a new message, which must be handled.
func (r *run) message() envelope.Message {
	r.sent++
	id := fmt.Sprint(r.queue, "#", r.sent)
	r.ledger.Sent(id)
	return envelope.Message{Body: []byte(id)}
}

type sender interface {
	Publish(ctx context.Context, key string, m envelope.Message) error
}

// publish sends a few messages. With no key, each has one of its own.
func (r *run) publish(p sender, key string) {
	for range 3 + r.random.IntN(6) {
		m, key := r.message(), key
		if key == "" {
			key = string(m.Body)
		}
		r.must(p.Publish(r.ctx, key, m))
	}
}

func (r *run) handle(_ context.Context, e *envelope.Envelope) error {
	r.ledger.Handled(string(e.Body))
	return e.Ack()
}

func (r *run) newConn() *broker.Conn {
	r.totals.conns.Add(1)
	var conn *broker.Conn
	r.do(func() (err error) { conn, err = r.dialer.Dial(r.ctx, r.url); return err })
	return conn
}

func (r *run) newPublisher(conn *broker.Conn, cfg publisher.Config) *publisher.Publisher {
	r.totals.publishers.Add(1)
	p, err := publisher.New(r.ctx, conn, cfg)
	r.must(err)
	return p
}

func (r *run) newConsumer(conn *broker.Conn, cfg consumer.Config) *consumer.Consumer {
	r.totals.consumers.Add(1)
	c, err := consumer.New(r.ctx, conn, cfg)
	r.must(err)
	return c
}

// start runs c with h. The function that it returns closes c.
func (r *run) start(c worker, h envelope.Handler) (stop func()) {
	return r.background(c, func() error { return c.Run(r.ctx, h) })
}

func (r *run) background(c closer, run func() error) (stop func()) {
	ended := make(chan error, 1)
	go func() { ended <- run() }()
	return func() {
		r.close(c)
		r.mustUnlessCut(<-ended)
	}
}

func (r *run) close(c closer) { r.mustUnlessCut(c.Close(r.ctx)) }

// mustUnlessCut is for a shutdown, which reports that a cut has taken its last acks.
func (r *run) mustUnlessCut(err error) {
	if !r.isCut() {
		r.must(err)
	}
}

// deleteQueue fails if a message is left, unless a cut may have left a second copy.
func (r *run) deleteQueue() {
	r.totals.queues.Add(1)
	r.do(func() error { return r.conn.DeleteQueue(r.ctx, r.queue, broker.DeleteQueueOptions{Force: r.isCut()}) })
}
