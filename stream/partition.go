package stream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/link"
)

// A partition is one stream that a Reader has been assigned. It is a source of the Runner.
type partition struct {
	r      *Reader
	number int
	name   string
	gaps   gapHistory // only its goroutine uses this

	ctx    context.Context // ends when it should free its lock
	cancel context.CancelFunc
	done   chan struct{} // nil until started

	mu          sync.Mutex
	pass        *pass // nil unless it is being read
	window      int
	shrunk      bool // large messages have overrun the window once, so it grows by steps
	state       health.State
	err         error
	changed     chan struct{}   // closed and replaced when state or pass changes
	stopped     bool            // it will not be read again
	staleEpochs []*engine.Epoch // with Config.Key, those of earlier passes whose handlers may be running
	known       knownPosition
}

// Start implements engine.Source.
func (p *partition) Start() {
	p.ctx, p.cancel = context.WithCancel(p.r.conn.Context())
	p.done = make(chan struct{})
	p.setState(health.Subscribing, nil)
	go p.run()
}

// Stop implements engine.Source. It frees the lock, so the position must be stored first.
func (p *partition) Stop(ctx context.Context) error {
	if p.done != nil {
		p.cancel()
		engine.Await(p.done, ctx.Done())
	}
	return nil
}

// run keeps the partition read, or stands by to. It is the goroutine that
// owns each of its channels in turn.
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
			link.Sleep(p.ctx, lockRetryDelay())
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

// readOnSession reads the partition for as long as the Session and the lock last.
func (p *partition) readOnSession(s *link.Session) error {
	var lk *lock
	if p.r.cfg.Group != "" {
		var err error
		if lk, err = acquireLock(s, p.r.cfg.groupedName(p.name)+".lock"); err != nil {
			return err
		}
		defer lk.release()
		p.setState(health.Subscribing, nil)
	}
	defer p.suspend()
	if err := p.resume(s); err != nil {
		return err
	}
	if p.needsHandoverDelay() {
		lk.while(p.ctx, func(ctx context.Context) { link.Sleep(ctx, engine.HandoverDelay) })
	}
	for pauses := link.NewBackOff(); ; {
		ps := p.currentPass()
		if ps == nil || ps.epoch.Context().Err() != nil && p.currentPass() == ps {
			// The lock stays until the last position is stored.
			select {
			case <-p.ctx.Done():
				return errStopped
			case <-lk.lost():
				return errStopped
			}
		}
		if lk.isLost() {
			return errLockLost
		}
		began := time.Now()
		err := p.subscribeAndRead(s, ps, lk)
		switch {
		case s.Lost():
			p.gaps.connCrashed = p.r.prober.recordCrash(s) || p.gaps.connCrashed
			return cmp.Or[error](err, amqp.ErrClosed)
		case errors.Is(err, errLockLost), p.ctx.Err() != nil:
			return err
		case err == nil, ps.epoch.Context().Err() != nil && errors.Is(err, context.Canceled):
			continue
		case time.Since(began) > link.BackOffResetAfter:
			pauses.Reset()
		}
		p.setError(err)
		lk.while(ps.epoch.Context(), func(ctx context.Context) { link.SleepBackOff(ctx, pauses) })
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
