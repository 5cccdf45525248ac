package queues

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/ops/silence"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/remote"
)

// MaxQueues is the most queues that a Monitor reads. A partitioned queue counts as one.
const MaxQueues = 500

const (
	watchedInterval = 2 * time.Second
	idleInterval    = 15 * time.Second

	// watchedFor is how long after a call of View somebody is taken to be looking.
	watchedFor = time.Minute

	// restFactor times as long as some work has taken must pass before it is repeated.
	restFactor = 4
)

// Config says what a [Monitor] reads.
type Config struct {
	// Names are queues such as "payments", partitioned queues, or a stream's groups such as "orders@billing".
	Names []string

	// More returns further names, and is called for each reading. It may be nil.
	More func() []string

	// Local returns the consumers and readers of this process, for Queue.Workers. It may be nil. A reader
	// whose Name has no group is shown only if the Monitor reads just one group of that stream.
	Local func() []health.Status

	// DeadLetterQueues has the dead-letter queue for each name that does not use NAME.dlq.
	DeadLetterQueues map[string]string

	// Management is nil without the management API. With it, the Monitor runs [check.Run] once a minute while
	// somebody looks, by default on all its queues. If Names is empty and More is nil, it finds the queues there.
	Management *check.Config

	// Log receives warnings. Nil means [slog.Default].
	Log *slog.Logger
}

// A Monitor reads queues again and again, and keeps their history. It is safe for concurrent use.
type Monitor struct {
	conn     *broker.Conn
	cfg      Config
	log      *quiet.Logger
	observer *remote.Observer
	wake     chan struct{}

	// turn is held during a reading, and guards the fields below it.
	turn       chan struct{}
	queues     map[string]*tracked
	delays     sharedDelays
	workers    job[workersResult]
	management management
	downSince  time.Time // the first reading that found the broker away

	mu       sync.Mutex
	view     View
	lookedAt time.Time
}

// NewMonitor returns a Monitor that has read nothing yet. Call [Monitor.Run].
func NewMonitor(conn *broker.Conn, cfg Config) *Monitor {
	return &Monitor{
		conn: conn, cfg: cfg, log: quiet.New(cmp.Or(cfg.Log, slog.Default())), observer: remote.NewObserver(handle.Link(conn)),
		wake: make(chan struct{}, 1), turn: make(chan struct{}, 1),
		delays: sharedDelays{count: newPollingCounter(conn)}, management: management{cfg: cfg.Management},
	}
}

// Run reads the queues until ctx ends: every 2 s while somebody looks, and otherwise every 15 s.
// It reads less often if that is slow. Call it once.
func (m *Monitor) Run(ctx context.Context) {
	defer m.observer.Close()
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	for {
		start, watched := time.Now(), m.watched()
		_ = m.read(ctx, &goroutines, round{watched: watched}) // the View's age shows a failure
		interval := idleInterval
		if watched {
			interval = watchedInterval
		}
		took := time.Since(start)
		select {
		case <-time.After(max(interval-took, restFactor*(took-patience))): // waiting for one slow job is no work
		case <-m.wake:
		case <-ctx.Done():
			return
		}
	}
}

// View returns the last reading, without waiting for the broker. It also notes that somebody is looking.
func (m *Monitor) View() View {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.lookedAt) > watchedFor {
		chans.Signal(m.wake)
	}
	m.lookedAt = time.Now()
	return m.view
}

func (m *Monitor) watched() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.lookedAt) <= watchedFor
}

// Refresh reads the queues now. It is for after a change, not for polling: it looks again
// for the queues that were missing. It fails if the broker is away.
func (m *Monitor) Refresh(ctx context.Context) error {
	return m.readOnce(ctx, round{watched: true, fresh: true})
}

// Pause pauses or resumes all the workers of a queue that have RemoteControl. The next View shows it.
func (m *Monitor) Pause(ctx context.Context, name string, paused bool) error {
	if _, err := setPaused(ctx, m.conn, name, paused); err != nil {
		return err
	}
	_ = m.Refresh(ctx) // the change is made, and a later reading will show it
	return nil
}

// Read returns one whole reading, with the findings of package check. It waits
// for a queue until the broker has answered nothing for as long as timeout.
func Read(ctx context.Context, conn *broker.Conn, cfg Config, timeout time.Duration) (View, error) {
	m := NewMonitor(conn, cfg)
	defer m.observer.Close()
	whileAnswered := func(ctx context.Context) (context.Context, context.CancelFunc) {
		return silence.WithTimeout(ctx, conn, timeout)
	}
	err := m.readOnce(ctx, round{watched: true, fresh: true, timeout: whileAnswered})
	return m.View(), err
}

// readOnce is read, but leaves no job running.
func (m *Monitor) readOnce(ctx context.Context, r round) error {
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return m.read(ctx, &goroutines, r)
}
