package remote

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// lookEvery is how often a Worker looks whether its queue is paused.
	lookEvery = time.Second

	// refusedPause follows a refusal for lack of a permission, since the broker logs each one.
	refusedPause = 10 * time.Second

	// lossCheck is how often that pause looks for a lost connection, after which handlers wait for the next look.
	lossCheck = 250 * time.Millisecond
)

var errInboxGone = errors.New("its queue for questions, or the channel of that, is gone")

// follow keeps the Runner's pause right, and answers questions, until ctx ends.
func (w *Worker) follow(ctx context.Context) {
	for pauses := link.NewBackOff(); ; {
		s, err := w.cfg.Conn.Consume.Session(ctx)
		if err != nil || ctx.Err() != nil {
			return
		}
		began := time.Now()
		err = (&follower{w: w, s: s, watch: pauseWatch{names: w.names}}).run(ctx)
		if ctx.Err() != nil {
			return
		} else if s.Lost() {
			continue
		}
		w.fail(&w.followErr, err)
		if time.Since(began) > link.BackOffResetAfter {
			pauses.Reset()
		}
		if !topology.AccessRefused(err) {
			link.SleepBackOff(ctx, pauses)
			continue
		}
		w.setChecked(s, w.paused) // a permission can be missing for good, so go on as before
		for end := time.Now().Add(refusedPause); time.Now().Before(end) && !s.Lost() && ctx.Err() == nil; {
			link.Sleep(ctx, lossCheck)
		}
	}
}

// fail logs err, and keeps it in last for Status.
func (w *Worker) fail(last *atomic.Pointer[error], err error) {
	err = fmt.Errorf("an operator may not be able to see or pause this worker: %w", explain(w.names, err))
	if before := last.Swap(&err); before == nil || !topology.AccessRefused(*before) {
		w.cfg.Log.Warn("remote control has failed; trying again", "error", err)
	}
}

// A follower is a Worker's work on one connection, until its first failure. It implements markers.
type follower struct {
	w     *Worker
	s     *link.Session
	watch pauseWatch
	probe *amqp.Channel // apart from that of inbox, since a missing exchange closes it
	inbox *inbox
}

func (f *follower) run(ctx context.Context) (err error) {
	defer f.close()
	if err = f.look(); err != nil { // first, since handlers wait for it
		return err
	} else if f.inbox, err = openInbox(f.s, f.w.names, f.s.ReservedChannel); err != nil {
		return err
	} else if err = f.inbox.bind(f.w.names.Workers, workersKey); err != nil {
		return err
	}
	ticks := time.NewTicker(lookEvery)
	defer ticks.Stop()
	for err == nil {
		select {
		case <-ticks.C:
			err = f.look()
		case d, open := <-f.inbox.deliveries:
			if !open {
				return errInboxGone
			}
			err = f.look() // so that a report shows a pause that was set just before the question
			f.w.answer(&d)
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

func (f *follower) close() {
	if f.probe != nil {
		_ = f.probe.Close()
	}
	if f.inbox != nil {
		f.inbox.close(f.w.cfg.Conn.Context(), workersKey, f.w.names.Workers)
	}
}

func (f *follower) look() error {
	paused, err := f.watch.look(f)
	if err != nil {
		return err
	}
	if f.w.setChecked(f.s, paused); f.inbox != nil && f.watch.steady() {
		f.w.followErr.Store(nil)
	}
	return nil
}

func (f *follower) exists(exchange string) (_ bool, err error) {
	if f.probe == nil || f.probe.IsClosed() {
		if f.probe, err = f.s.ReservedChannel(); err != nil {
			return false, err
		}
	}
	exists, err := topology.Exists(f.probe.ExchangeDeclarePassive(exchange, amqp.ExchangeDirect, false, false, false, false, nil))
	if !exists {
		_ = f.probe.Close()
		f.probe = nil
	}
	return exists, err
}

// declareRunning also binds to the Workers exchange again, since Remove deletes them all.
func (f *follower) declareRunning() error {
	if err := f.inbox.bind(f.w.names.Workers, workersKey); err != nil {
		return err
	}
	return f.inbox.bind(f.w.names.Running, workersKey)
}

func (f *follower) deleteRunning() error { return deleteExchange(f.s, f.w.names.Running) }
