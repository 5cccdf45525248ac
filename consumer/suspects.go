package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// A message that kills the process never gets a verdict, but the broker counts
// its deliveries. It also counts those of everything prefetched with it, requeued,
// or returned by a deploy. So a high count proves nothing, and only gets a message
// watched: it runs as usual, while a copy in Q.suspects records that it is in a
// handler. Only a crash that leaves such a record makes it a suspect.
const (
	watchAfter = 4 // returns that this Consumer cannot explain

	// checkEvery is how often Q.suspects is checked for what a dead process has left there.
	checkEvery = 10 * time.Second

	// A consumer that may be a standby takes only what this many checks in a row
	// have found waiting. The active one's copies are there for a moment each.
	standbyChecks, standbyPause = 30, 100 * time.Millisecond
)

// A suspectsSource takes over what other processes have left in Q.suspects. It lasts as long
// as one channel, and pushes to that channel's Epoch, ahead of the queue's own messages.
type suspectsSource struct {
	m       *manualReader
	queue   *suspectQueue
	timeout time.Duration // the ack timeout of Q.suspects itself, or 0
	off     atomic.Bool   // the user may not read Q.suspects
	first   chan bool     // gets whether the channel's first delivery was a redelivery

	release  func()                // lets the channel's deliveries start
	released atomic.Bool           // it has been called
	failed   atomic.Pointer[error] // why the latest check failed, if it did

	started bool
	done    chan struct{}
	err     error // set before done, if that should end the channel
}

// mayProtect reports whether crash protection is wanted, and q is a queue that counts deliveries.
func (c *Consumer) mayProtect(q *topology.Queue) bool {
	return !c.cfg.auto() && !c.cfg.NoCrashProtection && c.declarer != nil && q.Args[topology.ArgType] == topology.Quorum
}

// newSuspectsSource returns nil if the channel has no crash protection. Otherwise it holds
// the channel's deliveries, until what is in Q.suspects has gone ahead of them.
func newSuspectsSource(m *manualReader) (*suspectsSource, error) {
	limit, limited := m.queue.Args[topology.ArgDeliveryLimit] // moving a message would reset the count for the user's limit
	if c := m.c; !c.mayProtect(&m.queue.Queue) || !c.runner.Running() || c.queue.Args[topology.ArgDeadExchange] == nil || limited && limit != topology.NoDeliveryLimit {
		return nil, nil
	}
	s := &suspectsSource{m: m, queue: newSuspectQueue(m), first: make(chan bool, 1), done: make(chan struct{})}
	found, err := m.c.declarer.Queue(m.session, &s.queue.spec)
	if err != nil {
		return nil, s.turnOffIfRefused(err)
	}
	reason := engine.Reasonf("handover", "it has just subscribed, and first looks for messages that an earlier consumer left unfinished")
	release := m.epoch.Hold(engine.Hold{Reason: reason, ExceptAhead: true})
	s.timeout, s.release = found.AckTimeout(), sync.OnceFunc(func() { s.released.Store(true); release() })
	return s, nil
}

// turnOffIfRefused returns err, unless that is for lack of a permission.
func (s *suspectsSource) turnOffIfRefused(err error) error {
	if link.Code(err) != amqp.AccessRefused {
		return err
	}
	s.off.Store(true)
	s.m.c.log.Warn("crash-loop protection is off; grant the permission, or set Config.NoCrashProtection", "error", err)
	return nil
}

// watch returns what to push for d: d itself, or a watched message if d has often come back. s may be nil.
func (s *suspectsSource) watch(d *delivery, first bool) engine.Delivery {
	if s == nil {
		return d
	} else if first {
		s.first <- d.raw.Redelivered
	}
	// One with attempts from the last owner's notes came back by a handover, and did not crash that owner.
	if (s.m.source.returns.unexplained(&d.raw) >= watchAfter && d.task.MinAttempt == 0 || header.HasCrashes(&d.raw)) && !s.off.Load() {
		return newWatched(s.queue, &d.task, &d.raw, d)
	}
	return d
}

func (s *suspectsSource) Start() {
	s.started = true
	go func() {
		defer close(s.done)
		s.err = s.run(s.m.epoch.Context())
	}()
}

// Stop implements engine.Source. The queue's source closes the channel, and this with it.
func (*suspectsSource) Stop(context.Context) error { return nil }

func (s *suspectsSource) Report() engine.Report {
	r, name := engine.Report{State: health.Subscribed}, s.queue.spec.Name
	if err := s.failed.Load(); err != nil && !s.released.Load() {
		r.State, r.Err = health.Stalled, fmt.Errorf("cannot check %q for messages that must go first: %w", name, *err)
	}
	if s.queue.entering.Load() > 0 {
		r.Hint = engine.Reasonf("copy", "messages that have often come back are copied to %q before they run", name)
	} else if s.queue.exiting.Load() > 0 {
		r.Hint = engine.Reasonf("copy", "a worker waits for the broker to record in %q that a message has left its handler", name)
	}
	return r
}

// run checks Q.suspects until ctx ends. It returns an error only if copies that it held have gone back.
func (s *suspectsSource) run(ctx context.Context) error {
	c := s.m.c
	// Only a delivery tells a single active consumer that it is not a standby.
	first, standby := s.first, s.m.queue.SingleActive()
	if !standby {
		first = nil
	}
	if c.cfg.Key == nil { // there is no order to keep, so a check that fails or hangs must not delay the rest
		defer time.AfterFunc(engine.MaxIsolation, s.release).Stop()
	}
	for pauses := link.NewBackOff(); ; {
		next := c.losses.RoutinePause(checkEvery)
		if err := s.turnOffIfRefused(s.check(ctx, standby)); err != nil {
			if next = pauses.NextBackOff(); ctx.Err() == nil && !s.m.session.Lost() {
				c.stats.Note(err)
				s.failed.Store(&err)
				c.log.Warn("cannot check for crash suspects; trying again", "error", err)
			}
		} else {
			pauses.Reset()
			if s.failed.Store(nil); !standby {
				s.release()
			}
		}
		select {
		case redelivered := <-first:
			if first, standby = nil, false; redelivered { // the previous consumer's suspects may be on their way back
				link.Sleep(ctx, engine.HandoverDelay)
			}
		case err := <-s.queue.lost:
			return fmt.Errorf("the channel that held messages of %q was lost: %w", s.queue.spec.Name, err)
		case <-time.After(next):
		case <-ctx.Done():
			if errors.Is(context.Cause(ctx), ErrClosed) {
				s.markNotRunning()
			}
			return nil
		}
	}
}

// markNotRunning follows a drain that ran out of time. The process may exit before the handlers return, and that is no crash.
func (s *suspectsSource) markNotRunning() {
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace/2)
	defer cancel()
	s.queue.eachHeld(func(w *watched) { w.update(ctx, header.NotRunning) })
}

// check takes over what waits in Q.suspects, and declares that again if it was deleted.
func (s *suspectsSource) check(ctx context.Context, standby bool) error {
	if s.off.Load() || ctx.Err() != nil {
		return nil
	}
	q := s.queue
	defer q.closeIfUnused()
	waiting, err := topology.Length(s.m.session, q.spec.Name)
	if p := s.m.source.partition; p != nil && standby && waiting > 0 {
		return p.sendProbe(ctx)
	}
	for checks := 1; standby && waiting > 0 && checks < standbyChecks; checks++ {
		if !link.Sleep(ctx, standbyPause) || len(s.first) > 0 {
			return nil
		}
		waiting, err = topology.Length(s.m.session, q.spec.Name)
	}
	if err = topology.ExplainDown(err); topology.Missing(err) {
		q.noteDeleted()
		_, err = s.m.c.declarer.Queue(s.m.session, &q.spec)
	}
	if err == nil && q.redeclared.Swap(false) {
		q.eachHeld(func(w *watched) { w.update(ctx, w.running) })
	}
	// A paused consumer would only keep them from others, unless they must go before the messages that it has.
	if paused, _ := s.m.c.runner.Paused(); waiting == 0 || paused && s.m.c.cfg.Key == nil {
		return err
	}
	return q.takeOver(standby)
}

// close returns the held copies to Q.suspects. Call it once the channel's Epoch has ended.
func (s *suspectsSource) close() {
	if s.started {
		<-s.done
	}
	s.queue.close()
}
