package remote

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/chans"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/topology"
)

// Config is what a Worker is made from.
type Config struct {
	Conn *link.Conn
	Log  *quiet.Logger
	Name string // the queue, or STREAM@GROUP

	// Partitions, if set, gives those of a Report when Status has no Group.
	Partitions func() []int
}

// A Worker is the part of a consumer or stream reader that an operator steers. It is an engine.Source
// with no messages. A nil Worker stands for no remote control, in the methods that say so.
type Worker struct {
	cfg      Config
	names    topology.Control
	id       string
	started  time.Time
	channels *link.Reservation
	runner   *engine.Runner
	waits    engine.Waits

	paused  bool // as last seen; after Start only the goroutine of follow uses it
	checked atomic.Pointer[check]
	replies chan reply

	followErr, replyErr atomic.Pointer[error]

	cancel context.CancelFunc
	done   chan struct{} // nil until Start
}

// A check says on which connection the Worker has last seen whether its queue is paused.
type check struct {
	session  *link.Session // nil before the first
	replaced chan struct{}
}

func (c *check) current() bool { return c.session != nil && !c.session.Lost() }

// NewWorker reserves channels, and tries the permissions. Call Attach next, or else Release.
func NewWorker(ctx context.Context, cfg Config) (*Worker, error) {
	w := &Worker{cfg: cfg, names: topology.ControlOf(cfg.Name), id: newID(), started: time.Now(), replies: make(chan reply, maxReplies)}
	w.checked.Store(&check{replaced: make(chan struct{})})
	var err error
	if w.channels, err = cfg.Conn.Reserve(ctx, link.Need{Consume: 2, Publish: 1}); err == nil {
		if w.paused, err = link.Do(ctx, cfg.Conn.Consume, w.tryPermissions); err != nil {
			w.Release()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("Config.RemoteControl: %w", explain(w.names, err))
	}
	return w, nil
}

// tryPermissions declares all that the Worker will, under a key that nobody publishes to.
func (w *Worker) tryPermissions(s *link.Session) (paused bool, _ error) {
	if err := checkVhost(s, w.names); err != nil {
		return false, err
	}
	in, err := openInbox(s, w.names, s.ReservedChannel)
	if err != nil {
		return false, err
	}
	defer func() { _ = in.ch.Close() }()
	if err := in.bind(w.names.Workers, w.id); err != nil {
		return false, err
	}
	return topology.Exists(topology.FindExchange(s, w.names.Paused))
}

// Gates returns those to add to engine.Config. A nil Worker has none.
func (w *Worker) Gates() []engine.Gate {
	if w == nil {
		return nil
	}
	return []engine.Gate{checkGate{w}, &w.waits}
}

// Attach adds w to a Runner that has its Gates and has not started. It does nothing on a nil Worker.
func (w *Worker) Attach(r *engine.Runner) error {
	if w == nil {
		return nil
	}
	if w.runner = r; w.paused {
		w.applyPause()
	}
	return r.Add(w)
}

// Release frees the reserved channels. It does nothing on a nil Worker.
func (w *Worker) Release() {
	if w != nil {
		w.channels.Release()
	}
}

// AwaitCheck waits until the Runner's pause is known to be right on the present connection, or ctx ends.
// A source calls it to take no messages from a paused queue. A nil Worker does not wait.
func (w *Worker) AwaitCheck(ctx context.Context) error {
	for w != nil {
		if c := w.checked.Load(); c.current() {
			break
		} else if !chans.Await(c.replaced, ctx.Done()) {
			return ctx.Err()
		}
	}
	return nil
}

// Explain adds a failure of remote control to a Status that has no other. A nil Worker adds nothing.
func (w *Worker) Explain(s *health.Status) {
	if w != nil && s.Err == nil && s.State < health.Draining {
		s.Err = w.err()
	}
}

func (w *Worker) err() error {
	for _, err := range []*error{w.followErr.Load(), w.replyErr.Load()} {
		if err != nil {
			return *err
		}
	}
	return nil
}

// Start implements engine.Source.
func (w *Worker) Start() {
	var ctx context.Context
	ctx, w.cancel = context.WithCancel(w.cfg.Conn.Context())
	w.done = make(chan struct{})
	go func() {
		defer close(w.done)
		var loops sync.WaitGroup
		loops.Go(func() { w.follow(ctx) })
		loops.Go(func() { w.sendReplies(ctx) })
		loops.Wait()
	}()
}

// Stop implements engine.Source. No message depends on it, so it never fails.
func (w *Worker) Stop(ctx context.Context) error {
	defer w.Release()
	if w.done != nil {
		w.cancel()
		ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
		defer cancel()
		chans.Await(w.done, ctx.Done())
	}
	return nil
}

// Report implements engine.Source. Once the pause is checked it has no State, so that it is left out.
func (w *Worker) Report() engine.Report {
	if w.checked.Load().current() {
		return engine.Report{}
	} else if err := w.cfg.Conn.Consume.Err(); err != nil {
		return engine.Report{State: health.Reconnecting, Err: err}
	}
	return engine.Report{State: health.Subscribing}
}

// setChecked records what a look on s has found, and lets handlers start if there is no pause.
func (w *Worker) setChecked(s *link.Session, paused bool) {
	if paused != w.paused {
		w.paused = paused
		w.applyPause()
	}
	if last := w.checked.Load(); last.session != s {
		w.checked.Store(&check{session: s, replaced: make(chan struct{})})
		close(last.replaced)
		w.runner.Scheduler.Wake()
	}
}

func (w *Worker) applyPause() {
	if !w.paused {
		w.runner.SetOperatorPause("")
		w.cfg.Log.Info("an operator has ended the pause")
		return
	}
	command := "ackq resume " + w.cfg.Name
	w.runner.SetOperatorPause("paused by an operator; to resume, run: " + command)
	w.cfg.Log.Warn("paused by an operator", "to_resume", command)
}

// A checkGate is closed from the start, and from the loss of a connection, until the Worker
// has seen whether its queue is paused. Unlike a pause, it makes no source give anything up.
type checkGate struct{ w *Worker }

func (g checkGate) closed(r *engine.Request) bool {
	return !g.w.checked.Load().current() && !r.Draining()
}

func (g checkGate) Admit(r *engine.Request) {
	if r.N() > 0 && g.closed(r) {
		r.Limit(0)
	}
}

func (g checkGate) Reason(r *engine.Request) engine.Reason {
	if r.Head() == nil || !g.closed(r) {
		return engine.Reason{}
	}
	return engine.Reason{Word: "broker", Text: "it waits for the broker to say whether an operator has paused it"}
}
