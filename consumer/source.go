package consumer

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/copier"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

var (
	errPaused   = errors.New("paused")
	errNoAnswer = errors.New("consumer: the broker did not answer at shutdown, so the last acks may be lost and their messages delivered again")
)

// A queueSource keeps the Consumer subscribed to its queue, on one channel after another.
type queueSource struct {
	c         *Consumer
	queue     *topology.Queue // as the Config describes it
	copier    *copier.Copier
	copies    engine.Counter  // its own part of Runner.Copies
	partition *ownedPartition // nil unless the queue is one
	ending    context.Context // ends when it should open no more channels
	unnamed   bool            // the queue's name is generated
	stop      chan struct{}   // closed when there will be no more verdicts
	done      chan struct{}   // closed when the last channel is; nil until Start
	lostErr   error           // set before done, if verdicts were lost with that channel
	status    atomic.Pointer[sourceStatus]
	window    atomic.Int32 // of the latest subscription

	// What one channel leaves to the next.
	returns   *returns
	hangs     *hangs
	timeouts  timeoutHistory
	mustStay  bool // a pause does not unsubscribe: the queue would be deleted, or it is a partition, which is handed over
	queueSeen bool // the queue existed when it was last asked for
	lostHeld  bool // the last connection was lost with unacked deliveries
}

type sourceStatus struct {
	channel *channel // nil between subscriptions
	err     error    // why the last one ended
}

func newQueueSource(ending context.Context, c *Consumer, queue *topology.Queue, unnamed bool) *queueSource {
	q := &queueSource{
		c: c, queue: queue, copier: c.copier.For(queue), ending: ending,
		unnamed: unnamed, stop: make(chan struct{}), mustStay: c.cfg.temporary(), queueSeen: true,
		returns: newReturns(c.limits.Max), hangs: newHangs(queue.Name, c.limits.Max),
	}
	if q.status.Store(new(sourceStatus)); !c.limits.Adaptive() && !c.cfg.auto() {
		q.window.Store(int32(c.limits.Max))
	}
	return q
}

func (q *queueSource) Start() {
	newReader, ended := func(ch *channel) reader { return newManualReader(ch) }, func() {}
	if q.c.cfg.auto() { // what has arrived is already acked, so one Epoch serves all channels
		epoch := q.c.runner.Scheduler.Begin(engine.Rules{OnlyCopy: true})
		newReader, ended = func(ch *channel) reader { return &autoReader{channel: ch, epoch: epoch} }, epoch.Seal
	}
	q.start(newReader, ended)
}

func (q *queueSource) start(newReader func(*channel) reader, ended func()) {
	q.done = make(chan struct{})
	go func() {
		defer close(q.done)
		defer ended()
		q.keepSubscribed(newReader)
	}()
}

func (q *queueSource) Stop(ctx context.Context) error {
	if close(q.stop); q.done != nil && !chans.Await(q.done, ctx.Done()) {
		return errNoAnswer
	}
	if q.unnamed {
		q.c.deleteUnnamed(ctx)
	}
	return q.lostErr
}

func (q *queueSource) Report() engine.Report {
	status := q.status.Load()
	r := engine.Report{State: health.Subscribing, Err: status.err, Window: int(q.window.Load())}
	if ch := status.channel; ch != nil {
		r.State, r.Err, r.Hint = health.Subscribed, q.c.copier.Err(), ch.standbyReason()
		ch.reader.report(&r)
		ch.calls.report(&r)
	} else if err := q.c.conn.Consume.Err(); err != nil {
		r.State, r.Err = health.Reconnecting, err
	}
	return r
}

// addCopies counts retry and dead-letter copies that are not confirmed yet. A drain and a handover wait for them.
func (q *queueSource) addCopies(n int) {
	q.copies.Add(n)
	q.c.runner.Copies.Add(n)
}

// keepSubscribed runs until q.ending ends. Its goroutine owns each channel in turn.
func (q *queueSource) keepSubscribed(newReader func(*channel) reader) {
	c, closing := q.c, q.ending
	for pauses, again := link.NewBackOff(), false; ; again = true {
		q.awaitResume()
		began := time.Now()
		s, err := c.conn.Consume.Session(closing)
		if err == nil {
			err = q.checkOperator()
		}
		if err == nil {
			err = q.subscribe(s, newReader, again)
		}
		if errors.Is(err, errPaused) {
			q.status.Store(new(sourceStatus))
			continue
		}
		q.status.Store(&sourceStatus{err: err})
		if c.runner.CheckConn(); closing.Err() != nil {
			return
		}
		q.timeouts.refused = q.timeouts.refused || topology.RefusesAckTimeout(err) // with NoDeclare it may be a classic queue
		c.stats.Note(err)
		c.log.Warn("not subscribed; trying again", "error", q.partition.nameIn(err))
		if time.Since(began) > link.BackOffResetAfter {
			pauses.Reset()
		}
		if (s == nil || !s.Lost()) && !link.SleepBackOff(closing, pauses) { // a lost connection has its own backoff
			return
		}
	}
}

// awaitResume waits while the Consumer is paused, unless it must stay subscribed.
func (q *queueSource) awaitResume() {
	for r := q.c.runner; ; {
		if paused, changed := r.Paused(); !paused || q.mustStay || !chans.Await(changed, r.Closing().Done()) {
			return
		}
	}
}

// checkOperator returns errPaused if an operator has paused the queue since this source last had a connection.
func (q *queueSource) checkOperator() error {
	if q.c.remote == nil {
		return nil
	}
	err := q.c.remote.AwaitCheck(q.ending)
	if paused, _ := q.c.runner.Paused(); err == nil && paused && !q.mustStay && !q.c.closing() {
		return errPaused
	}
	return err
}

// subscribe consumes on one channel until that is lost, or the Consumer is paused or closed.
func (q *queueSource) subscribe(s *link.Session, newReader func(*channel) reader, again bool) error {
	c := q.c
	if !q.unnamed { // otherwise Close could delete the queue before it is declared
		s = s.WithContext(q.ending)
	}
	if err := q.partition.checkCount(s); err != nil {
		return err
	}
	q.reportDeleted(s)
	found, err := c.declare(s, q.queue, c.declarer.Queue)
	if err != nil || q.ending.Err() != nil {
		return err
	}
	q.queueSeen, q.mustStay = true, c.cfg.temporary() || found.DeletedWhenUnused() || q.partition != nil
	ch, err := q.openChannel(s, found)
	if err != nil {
		return err
	}
	ch.reader = newReader(ch)
	defer ch.close()
	if err = ch.reader.subscribe(); err != nil {
		return err
	}
	defer ch.watchStandby()()
	if q.status.Store(&sourceStatus{channel: ch}); again {
		c.log.Info("subscribed again")
	}
	return ch.reader.serve()
}
