package combination_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/server"
)

// policy returns a fault that sets a policy for a while. Of several at once, one applies.
func policy(pattern string, definition map[string]any) func(*world, *member, time.Duration) {
	return func(w *world, _ *member, lasts time.Duration) {
		name := fmt.Sprint("policy-", w.history.now())
		w.atRest(func() {
			w.check(w.broker.SetPolicy(server.Policy{Name: name, Pattern: pattern, Definition: definition}))
		})
		_ = sleep(w.ctx, lasts)
		w.atRest(func() { w.broker.ClearPolicy(name, false) })
	}
}

// browseUnderLimit looks at the dead letters more often than a policy allows.
func browseUnderLimit(w *world, _ *member, lasts time.Duration) {
	if w.browsed.Swap(true) {
		return
	}
	limit := server.Policy{Name: "limit", Pattern: `\.dlq$`, Operator: true, Definition: map[string]any{"delivery-limit": 4}}
	w.check(w.broker.SetPolicy(limit))
	conn, err := broker.Dialer{
		Logger:  slog.New(slog.DiscardHandler),
		NetDial: func(context.Context, string, string) (net.Conn, error) { return w.broker.Connect() },
	}.Dial(context.Background(), brokerURL)
	if w.check(err); err != nil {
		return
	}
	defer conn.Close()
	slowly := func(*dlx.Letter) bool { return sleep(w.ctx, 300*time.Millisecond) == nil } // so that workers count meanwhile
	// Letters cannot be renewed while the broker takes no publishes.
	for looks := 0; looks < 6 && sleep(w.ctx, lasts/6) == nil && !w.alarms.on() && !w.nacks.on(); looks++ {
		if dead, err := dlx.New(context.Background(), conn, dlx.Config{Queue: w.owner()}); err == nil {
			if _, err = dead.Count(context.Background(), dlx.Filter{Match: slowly}); err != nil { // it may say not to look again
				w.history.logf("Count returned %v", err)
				return
			}
		}
	}
}

// checkNoRetryEarly adds that an attempt starts no sooner than the one before asked for.
func (w *world) checkNoRetryEarly() {
	if w.operator.retried.Load() {
		return
	}
	type attempt struct {
		*message
		n int
	}
	due := map[attempt]time.Time{} // the soonest, since a message can exist twice
	for _, r := range w.history.runs {
		if v, next := r.envelope.Verdict(), (attempt{r.message, r.envelope.Attempt + 1}); v.Outcome == envelope.Retried {
			if at := r.began.Add(v.Delay); due[next].IsZero() || at.Before(due[next]) {
				due[next] = at
			}
		}
	}
	for _, r := range w.history.runs {
		if early := due[attempt{r.message, r.envelope.Attempt}].Sub(r.began); early > time.Millisecond {
			w.history.failf("attempt %d at %s started %v early", r.envelope.Attempt, r.id, early)
		}
	}
}

// checkNoFalseLoss adds that no loss is reported unless a queue was deleted.
func (w *world) checkNoFalseLoss() {
	if slices.ContainsFunc(w.faults, func(f plannedFault) bool { return strings.HasPrefix(f.name, "delete-") }) {
		return
	}
	for _, p := range w.processes {
		if c := p.consumer(); c != nil && c.Status().Losses > 0 {
			w.history.failf("rule 1: %s reports a loss where there is none: %v", p.name, c.Status().LastLoss)
		}
	}
}

// ackqDeclaresDeadLetters is false for a queue of the user's, which drops its oldest letters when full.
func ackqDeclaresDeadLetters(p *plan) bool { return p.cfg.QueueOptions.DeadLetterExchange == "" }
