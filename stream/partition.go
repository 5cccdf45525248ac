package stream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/dispatch"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/offset"
)

// A partition is one stream that a Reader has been assigned.
type partition struct {
	r      *Reader
	number int
	name   string
	origin int64 // Config.From, for when nothing is stored

	ctx    context.Context // ends when it should let go of its lock
	cancel context.CancelFunc
	done   chan struct{} // nil until started

	// Its goroutine's own.
	void      int64 // a position at which the stream was seen to be missing, or -1
	unchecked int64 // the longest hole that has been logged as unchecked
	crashed   bool  // the broker has closed the connection, perhaps at a compressed batch ahead

	mu      sync.Mutex
	pass    *pass // nil unless it is being read
	window  int
	shrunk  bool // large messages have overrun the window once, so it grows by steps
	state   health.State
	err     error
	changed chan struct{} // closed and replaced when state or pass changes
	retired bool
	resumed bool              // from a stored position
	stale   []*dispatch.Epoch // with Config.Key, of earlier passes that may have Envelopes in hand

	// What a member knew when it lost its lock. See resume.
	saved, reached *int64
	unsaved        bool
}

func (p *partition) start() {
	p.ctx, p.cancel = context.WithCancel(p.r.conn.Context())
	p.done = make(chan struct{})
	p.report(health.Subscribing, nil)
	go p.maintain()
}

// maintain keeps the partition read, or stands by to. It is the goroutine that
// owns each of its channels in turn.
func (p *partition) maintain() {
	defer close(p.done)
	for pauses := link.NewBackOff(); ; {
		s, err := p.r.conn.Consume.Session(p.ctx)
		if err != nil {
			return
		}
		began := time.Now()
		switch err := p.hold(s); {
		case p.ctx.Err() != nil:
			return
		case errors.Is(err, errRetired):
			<-p.ctx.Done()
		case errors.Is(err, errTaken):
			p.standBy()
			link.Sleep(p.ctx, lockPause())
		default:
			if p.fail(err); time.Since(began) > link.Steady {
				pauses.Reset()
			}
			if !s.Lost() { // a lost connection has its own backoff
				link.Pause(p.ctx, pauses)
			}
		}
	}
}

var errRetired = errors.New("retired")

// hold reads the partition for as long as the Session and the lock last.
func (p *partition) hold(s *link.Session) error {
	var lk *lock
	if p.r.cfg.Group != "" {
		var err error
		if lk, err = takeLock(s, p.r.cfg.grouped(p.name)+".lock"); err != nil {
			return err
		}
		defer lk.release()
		p.report(health.Subscribing, nil)
	}
	defer p.letGo()
	if err := p.resumeMarked(s); err != nil {
		return err
	}
	if p.takesKeysOver() {
		lk.while(p.ctx, func(ctx context.Context) { link.Sleep(ctx, handover) })
	}
	for pauses := link.NewBackOff(); ; {
		ps := p.current()
		if ps == nil || ps.epoch.Context().Err() != nil && p.current() == ps {
			// The lock stays until the last position is stored.
			select {
			case <-p.ctx.Done():
				return errRetired
			case <-lk.lost():
				return errRetired
			}
		}
		if lk.isLost() {
			return errLockLost
		}
		began := time.Now()
		err := p.read(s, ps, lk)
		switch {
		case s.Lost():
			p.crashed = p.r.noteCrash(s) || p.crashed
			return cmp.Or[error](err, amqp.ErrClosed)
		case errors.Is(err, errLockLost), p.ctx.Err() != nil:
			return err
		case err == nil, ps.epoch.Context().Err() != nil && errors.Is(err, context.Canceled):
			continue
		case time.Since(began) > link.Steady:
			pauses.Reset()
		}
		p.fail(err)
		lk.while(ps.epoch.Context(), func(ctx context.Context) { link.Pause(ctx, pauses) })
	}
}

// resumeMarked is resume for a Store that may have lost the position to retention.
// An exchange marks a group that has had one: that group is not new, so it goes
// on from the oldest message, by way of a gap, and not from Config.From.
func (p *partition) resumeMarked(s *link.Session) error {
	if err := p.load(); err != nil {
		return storeError{err}
	}
	if !p.r.store.about(p.name).Forgets {
		return p.resume(p.origin)
	}
	mark := topology.Exchange{Name: p.r.cfg.grouped(p.name) + ".started", Kind: amqp.ExchangeFanout, Internal: true}
	_, stored := p.r.table.Snapshot()[p.name]
	switch marked, err := exchangeExists(s, mark.Name); {
	case marked, stored && topology.Hidden(err):
		return p.resume(-1)
	case err != nil:
		return err
	}
	if err := p.resume(p.origin); err != nil {
		return err
	}
	if err := p.r.commit(p.ctx); err != nil {
		return storeError{err}
	}
	return new(topology.Declarer).Exchange(s, &mark)
}

// load reads the stored position, unless only this Reader can have changed it.
func (p *partition) load() error {
	r := p.r
	if _, known := r.table.Snapshot()[p.name]; known && r.cfg.Group == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(p.ctx, storeTimeout)
	defer cancel()
	return r.table.Load(ctx, p.name)
}

// resume begins a pass where the partition was left. In a group that is the
// stored position, unless that shows that nobody else has had it since.
func (p *partition) resume(origin int64) error {
	r := p.r
	position, found, err := r.table.Read(p.ctx, p.name, offset.MemoryOnly)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch p.resumed = found; {
	case err != nil:
		return err
	case p.retired:
		return errRetired
	case p.reached != nil && (!found || p.saved != nil && *p.saved == position):
		position = *p.reached
	case !found:
		position = origin
	default:
		p.saved = ptr(position)
	}
	if r.store.about(p.name).Row.DB != nil {
		r.table.Remove(p.name) // so that it is saved, which shows whether a transaction may write that row
	}
	p.begin(position)
	return nil
}

func ptr(n int64) *int64 { return &n }

// begin replaces the pass, if any, with one from position. Call it with mu held.
func (p *partition) begin(position int64) {
	r := p.r
	if p.pass != nil {
		p.endPass()
		r.table.Remove(p.name) // so that it is saved, whatever the Store is thought to have
	}
	p.pass = &pass{p: p, epoch: r.dispatch.Begin(), room: make(chan struct{}, 1), track: track{last: position}}
	p.unsaved = false
	r.table.Set(p.name, position)
	signal(r.due) // it reads nothing until then, or a restart would take Config.From afresh, and might skip
	p.announce()
}

// end ends the pass, if any, and leaves its position in the table. Call it with mu held.
func (p *partition) end() {
	if p.pass != nil {
		p.endPass()
		position, _ := p.pass.progress()
		p.r.table.Set(p.name, position)
		p.pass, p.reached = nil, &position
		p.announce()
	}
}

// letGo follows the loss of the connection or the lock. A member stores nothing
// more, since the position may be another's by now.
func (p *partition) letGo() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.end(); p.r.cfg.Group != "" {
		p.r.table.Remove(p.name)
		p.unsaved = p.reached != nil && (p.saved == nil || *p.saved != *p.reached)
	}
}

// standBy forgets what this member had reached, since another has gone on.
func (p *partition) standBy() {
	p.mu.Lock()
	p.reached, p.unsaved = nil, false
	p.mu.Unlock()
	p.report(health.Standby, nil)
}

// retire ends reading for good, but keeps the lock.
func (p *partition) retire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retired = true
	p.end()
	p.announce()
}

func (p *partition) current() *pass {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pass
}

func (p *partition) fail(err error) {
	p.report(health.Subscribing, err)
	p.r.dispatch.Note(err)
	p.r.log.Warn("not subscribed; trying again", "partition", p.name, "error", err)
}

func (p *partition) report(state health.State, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state, p.err = state, err
	p.announce()
}

func (p *partition) announce() {
	close(p.changed)
	p.changed = make(chan struct{})
}
