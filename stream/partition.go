package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/link"
)

// A partition is one stream that a Reader has been assigned. It is an engine.Source.
type partition struct {
	r      *Reader
	number int
	name   string
	gaps   gapHistory // used only by the goroutine of run

	ctx    context.Context // ends when it should free its lock
	cancel context.CancelFunc
	done   chan struct{} // nil until started

	mu          sync.Mutex
	pass        *pass      // nil unless it is being read
	window      windowSize // of the next subscription
	state       health.State
	err         error
	changed     chan struct{}   // closed and replaced when state or pass changes
	stopped     bool            // it will not be read again
	staleEpochs []*engine.Epoch // with Config.Key, those of earlier passes whose handlers may be running
	known       knownPosition
}

func (p *partition) Start() {
	p.ctx, p.cancel = context.WithCancel(p.r.conn.Context())
	p.done = make(chan struct{})
	p.setState(health.Subscribing, nil)
	go p.run()
}

// Stop frees the lock, so the position must be stored first.
func (p *partition) Stop(ctx context.Context) error {
	if p.done != nil {
		p.cancel()
		engine.Await(p.done, ctx.Done())
	}
	return nil
}

// run reads the partition or waits as a standby, until Stop. Its goroutine owns the channels.
func (p *partition) run() {
	defer close(p.done)
	for pauses := link.NewBackOff(); ; {
		s, err := p.r.conn.Consume.Session(p.ctx)
		if err != nil {
			return
		}
		began := time.Now()
		switch err := p.readOnSession(s); {
		case p.ctx.Err() != nil:
			return
		case errors.Is(err, errStopped):
			<-p.ctx.Done()
		case errors.Is(err, errLockTaken):
			p.enterStandby()
			link.Sleep(p.ctx, time.Second+rand.N(2*time.Second)) // not sooner, since the broker logs each refusal
		default:
			if p.setError(err); time.Since(began) > link.BackOffResetAfter {
				pauses.Reset()
			}
			if !s.Lost() { // a lost connection has its own backoff
				link.SleepBackOff(p.ctx, pauses)
			}
		}
	}
}

var errStopped = errors.New("retired")

// readOnSession reads the partition until the Session or the lock is lost.
func (p *partition) readOnSession(s *link.Session) error {
	lock := context.Background() // with no group there is no lock to lose
	if p.r.cfg.Group != "" {
		acquired, release, err := acquireLock(s, p.r.cfg.groupedName(p.name)+".lock")
		if err != nil {
			return err
		}
		defer release()
		lock = acquired
		p.setState(health.Subscribing, nil)
	}
	defer p.suspend()
	if err := p.resume(s); err != nil {
		return err
	}
	active, cancel := withCancelOn(p.ctx, lock)
	defer cancel()
	if p.r.cfg.Key != nil && p.r.cfg.Group != "" && p.known.resumed { // another member may still be handling these keys
		link.Sleep(active, engine.HandoverDelay)
	}
	for pauses := link.NewBackOff(); ; {
		ps := p.currentPass()
		if ps == nil || ps.ctx.Err() != nil && p.currentPass() == ps {
			<-active.Done() // keep the lock until the last position is stored
			return errStopped
		}
		if lock.Err() != nil {
			return errLockLost
		}
		began := time.Now()
		err := p.subscribeAndRead(lock, s, ps)
		switch {
		case s.Lost():
			p.gaps.connCrashed = p.r.prober.recordCrash(s) || p.gaps.connCrashed
			return cmp.Or[error](err, amqp.ErrClosed)
		case errors.Is(err, errLockLost), p.ctx.Err() != nil:
			return err
		case err == nil, ps.ctx.Err() != nil && errors.Is(err, context.Canceled):
			continue
		case time.Since(began) > link.BackOffResetAfter:
			pauses.Reset()
		}
		p.setError(err)
		ctx, cancel := withCancelOn(ps.ctx, lock)
		link.SleepBackOff(ctx, pauses)
		cancel()
	}
}

func (p *partition) currentPass() *pass {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pass
}

func (p *partition) setError(err error) {
	p.setState(health.Subscribing, err)
	p.r.stats.Note(err)
	p.r.log.Warn("not subscribed; trying again", "partition", p.name, "error", err)
}

func (p *partition) setState(state health.State, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state, p.err = state, err
	p.notifyChanged()
}

func (p *partition) notifyChanged() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// whenReading calls f, with mu held, once the partition is being read.
func (p *partition) whenReading(ctx context.Context, f func()) error {
	for {
		p.mu.Lock()
		reading, state, why, changed := p.pass != nil, p.state, p.err, p.changed
		if reading {
			f()
		}
		p.mu.Unlock()
		if reading {
			return nil
		} else if state == health.Standby {
			return fmt.Errorf("%w: %q; move it there, or stop that member first", ErrStandby, p.name)
		}
		if !engine.Await(changed, ctx.Done()) {
			return errors.Join(ctx.Err(), why)
		}
	}
}
