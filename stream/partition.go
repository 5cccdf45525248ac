package stream

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/link"
)

// A partition is one stream that a Reader has been assigned. It is an engine.Source.
type partition struct {
	r      *Reader
	number int
	name   string

	// Used only by the goroutine of run.
	gaps     gapHistory
	timeouts atomic.Int32 // see transport.Request

	ctx    context.Context // ends when it should free its lock
	cancel context.CancelFunc
	done   chan struct{} // nil until started
	turns  chan *turn    // from its group

	mu          sync.Mutex
	pass        *pass      // nil unless it is being read
	window      windowSize // of the next subscription
	state       health.State
	err         error
	changed     chan struct{}   // closed and replaced when state or pass changes
	lock        *lock           // that under which its position was loaded, or nil
	claimed     bool            // a move has asked the group for it
	inTurn      bool            // its group lets it ask for the lock
	leaving     bool            // it is being handed over, so no pass may begin
	overtime    bool            // handlers have outlasted that handover
	stopped     bool            // it will not be read again
	staleEpochs []*engine.Epoch // with Config.Key, those of earlier passes whose handlers may be running
	known       knownPosition
}

func (p *partition) Start() {
	p.ctx, p.cancel = context.WithCancel(p.r.conn.Context())
	p.done = make(chan struct{})
	if p.r.membership == nil {
		p.setState(health.Subscribing, nil)
	} else {
		p.enterStandby()
	}
	go p.run()
}

// Stop frees the lock, so the position must be stored first.
func (p *partition) Stop(ctx context.Context) error {
	if p.done != nil {
		p.cancel()
		chans.Await(p.done, ctx.Done())
	}
	return nil
}

// run reads the partition until Stop: in a group, whenever that gives it a turn. Its goroutine owns the channels.
func (p *partition) run() {
	defer close(p.done)
	if p.r.membership == nil {
		p.read(p.ctx)
	} else {
		p.takeTurns()
	}
}

// read reads the partition, or waits for its lock, until ctx ends.
func (p *partition) read(ctx context.Context) {
	for pauses, lockPause, refusals := link.NewBackOff(), firstLockPause, 0; ; {
		s, err := p.r.conn.Consume.Session(ctx)
		if err != nil || ctx.Err() != nil {
			return
		}
		began := time.Now()
		switch err := p.readOnSession(ctx, s); {
		case ctx.Err() != nil:
			return
		case errors.Is(err, errStopped):
			<-ctx.Done()
		case errors.Is(err, errLockTaken):
			p.enterStandby()
			if refusals++; refusals == refusalsToWarn && p.r.membership.hearsOthers() {
				p.r.log.Warn("the group has given this member a partition whose lock stays taken: "+lockHolders, "partition", p.name)
			}
			link.Sleep(ctx, lockPause)
			lockPause = time.Second + rand.N(2*time.Second) // not sooner, since the broker logs each refusal
		default:
			refusals = 0
			if p.setError(err); time.Since(began) > link.BackOffResetAfter {
				pauses.Reset()
			}
			if !s.Lost() { // a lost connection has its own backoff
				link.SleepBackOff(ctx, pauses)
			}
		}
	}
}

// firstLockPause is short, since the broker may still be deleting the last owner's lock.
const firstLockPause = 200 * time.Millisecond

// refusalsToWarn take about 30 s, which is longer than the broker keeps the lock of a member that has vanished.
const refusalsToWarn = 16

var errStopped = errors.New("retired")

// readOnSession reads the partition until the Session or the lock is lost.
func (p *partition) readOnSession(ctx context.Context, s *link.Session) (err error) {
	var l *lock
	held := context.Background() // with no group there is no lock to lose
	if p.r.cfg.Group != "" {
		if l, err = acquireLock(s, p.r.cfg.groupedName(p.name)+".lock"); err != nil {
			return err
		}
		defer l.release()
		held = l.held
		p.setState(health.Subscribing, nil)
	}
	defer p.suspend()
	if err := p.resume(ctx, s, l); err != nil {
		return err
	}
	active, cancel := withCancelOn(ctx, held)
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
		if held.Err() != nil {
			return errLockLost
		}
		began := time.Now()
		err := p.subscribeAndRead(held, s, ps)
		switch {
		case s.Lost():
			p.gaps.connCrashed = p.r.prober.recordCrash(s) || p.gaps.connCrashed
			return cmp.Or[error](err, amqp.ErrClosed)
		case errors.Is(err, errLockLost), ctx.Err() != nil:
			return err
		case err == nil, ps.ctx.Err() != nil && errors.Is(err, context.Canceled):
			continue
		case time.Since(began) > link.BackOffResetAfter:
			pauses.Reset()
		}
		p.setError(err)
		pause, cancel := withCancelOn(ps.ctx, held)
		link.SleepBackOff(pause, pauses)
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
