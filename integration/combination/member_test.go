package combination_test

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/stream"
)

// A reader is a consumer.Consumer or a stream.Reader.
type reader interface {
	Run(context.Context, envelope.Handler) error
	RunBatch(context.Context, envelope.BatchHandler) error
	Next(context.Context) (*envelope.Envelope, error)
	NextBatch(context.Context) ([]*envelope.Envelope, error)
	Pause()
	Resume()
	Status() health.Status
	Close(context.Context) error
}

// A member is one replica of a worker: a process, and another whenever that ends.
type member struct {
	current atomic.Pointer[process]
}

func (m *member) process() *process { return m.current.Load() }

func (m *member) supervise(w *world) {
	for {
		p := m.process()
		p.live()
		if sleep(w.ctx, p.downtime) != nil {
			return
		}
		m.current.Store(w.newProcess())
	}
}

// An ending is a way for a process to stop.
type ending string

const (
	drain       ending = "drain"
	closeAtOnce ending = "close at once" // Close with a context that has ended
	kill        ending = "kill"
)

// restart ends the present process. The next starts after downtime.
func (m *member) restart(how ending, downtime time.Duration) {
	p := m.process()
	p.stop(how, downtime)
	<-p.alive.Done()
	_ = sleep(p.world.ctx, downtime)
}

// A process has a Conn and a reader of its own.
type process struct {
	world *world
	name  string
	link  *link
	born  time.Time

	running  context.Context // ends when it is told to stop
	cancel   context.CancelFunc
	alive    context.Context // ends when it has
	exit     context.CancelFunc
	stopOnce sync.Once
	ending   ending
	downtime time.Duration
	killed   atomic.Bool

	reader   atomic.Pointer[reader]
	handlers atomic.Int32 // that are running
	pulling  atomic.Int32 // goroutines that wait in Next
	lastRun  atomic.Int64 // when a handler last ended, in Unix nanoseconds

	lastProgress atomic.Int64 // when one last called Progress
	watching     atomic.Int32 // handlers that wait for a drain
}

func (w *world) newProcess() *process {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := &process{world: w, name: fmt.Sprint("p", len(w.processes)), link: &link{world: w}, born: time.Now()}
	p.running, p.cancel = context.WithCancel(w.ctx)
	p.alive, p.exit = context.WithCancel(context.Background())
	w.processes = append(w.processes, p)
	return p
}

// consumer returns nil until the process has one.
func (p *process) consumer() reader {
	if r := p.reader.Load(); r != nil {
		return *r
	}
	return nil
}

// stop has no effect on a process that is stopping, except that it can be killed.
func (p *process) stop(how ending, downtime time.Duration) {
	if how == kill && !p.killed.Swap(true) {
		// Its goroutines go on for a moment, but nothing that they do gets out.
		p.world.history.logf("%s is killed", p.name)
		p.link.cutForGood()
		defer p.exit() // after cancel, or work would take the end of Next for a failure
	}
	p.stopOnce.Do(func() { p.ending, p.downtime = how, downtime })
	p.cancel()
}

func (p *process) live() {
	w := p.world
	defer p.exit()
	defer p.stop(drain, time.Second)
	conn, err := broker.Dialer{NetDial: p.link.dial, Logger: w.history.logger(p.name)}.Dial(p.running, brokerURL)
	if err != nil {
		w.history.logf("%s cannot dial: %v", p.name, err)
		return
	}
	defer conn.Close()
	var transport stream.Transport
	if readsNatively(w.plan) {
		t, err := p.link.transport(p.running)
		if err != nil {
			w.history.logf("%s cannot dial: %v", p.name, err)
			return
		}
		defer func() { _ = t.Close() }()
		transport = t
	}
	r, err := p.open(conn, transport)
	if err != nil {
		w.history.logf("%s cannot start: %v", p.name, err)
		return
	}
	p.reader.Store(&r)
	w.history.logf("%s has started", p.name)

	var workers sync.WaitGroup
	workers.Go(func() { p.work(r) })
	<-p.running.Done()
	p.stop(drain, 0)
	w.history.logf("%s stops: %s", p.name, p.ending)
	began := time.Now()
	ctx, cancel := context.WithCancel(p.alive)
	defer cancel()
	if p.ending != drain {
		cancel()
	}
	err = r.Close(ctx)
	w.history.logf("%s has closed: %v", p.name, err)
	if took := time.Since(began); took > cmp.Or(w.cfg.Drain, 25*time.Second)+6*time.Second {
		w.history.failf("rule 3: %s took %v to close, which is well beyond its Drain", p.name, took)
	}
	_ = conn.Close()
	p.exit()
	workers.Wait()
}

func (p *process) open(conn *broker.Conn, transport stream.Transport) (reader, error) {
	q := p.world.cfg
	if exchange := q.QueueOptions.DeadLetterExchange; exchange != "" {
		parking := broker.QueueOptions{NoDeadLetter: true, Bindings: []broker.Binding{{Exchange: exchange}}}
		if err := conn.DeclareExchange(p.running, exchange, broker.ExchangeOptions{Type: broker.Fanout}); err != nil {
			return nil, err
		} else if err := conn.DeclareQueue(p.running, p.world.dlq(), parking); err != nil {
			return nil, err
		}
	}
	if isQueue(p.world.plan) {
		return consumer.New(p.running, conn, q)
	}
	s := p.world.streamCfg
	s.Stream, s.Store, s.Transport = source, store{p}, transport
	s.Acking, s.Prefetch, s.Retry, s.Workers, s.Key = q.Acking, q.Prefetch, q.Retry, q.Workers, q.Key
	s.BatchSize, s.BatchWait, s.RateLimit, s.Breaker = q.BatchSize, q.BatchWait, q.RateLimit, q.Breaker
	s.HandlerTimeout, s.StuckAfter, s.Drain = q.HandlerTimeout, q.StuckAfter, q.Drain
	s.Pool, s.Weight, s.RemoteControl = q.Pool, q.Weight, q.RemoteControl
	return stream.New(p.running, conn, s)
}

// work takes messages until the reader has closed.
func (p *process) work(r reader) {
	w := p.world
	var err error
	switch {
	case isPulled(w.plan):
		var pullers sync.WaitGroup
		for range w.cfg.Workers {
			pullers.Go(func() { p.pull(r) })
		}
		pullers.Wait()
	case w.cfg.BatchSize > 0:
		err = r.RunBatch(p.running, p.handle)
	default:
		err = r.Run(p.running, func(ctx context.Context, e *envelope.Envelope) error { return p.handle(ctx, []*envelope.Envelope{e}) })
	}
	if p.running.Err() == nil {
		w.history.failf("rule 3: %s stopped by itself: %v", p.name, err)
	}
}

func (p *process) pull(r reader) {
	for {
		var err error
		batch := make([]*envelope.Envelope, 1)
		p.pulling.Add(1)
		if p.world.cfg.BatchSize > 0 {
			batch, err = r.NextBatch(p.alive)
		} else {
			batch[0], err = r.Next(p.alive)
		}
		if p.pulling.Add(-1); err != nil {
			return
		}
		_ = p.handle(p.alive, batch)
	}
}
