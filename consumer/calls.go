package consumer

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/engine"
	"github.com/ackq/ackq/internal/topology"
)

// The broker passes a consume, a cancel or a get on to the queue's leader. If that is cut off, the channel can
// wait for it for 65 s, and holds its messages meanwhile. It does so even after the connection is lost.

var errSlowQueue = errors.New("consumer: the queue has not answered a change of the subscription; if its leader is cut off, the broker tries another node after about a minute")

// queueCalls follows a channel's calls to its queue.
type queueCalls struct {
	began  atomic.Pointer[time.Time] // nil unless one is waiting
	failed bool                      // the latest one did
}

// call runs f, which waits for the queue's answer.
func (q *queueCalls) call(f func() error) error {
	now := time.Now()
	q.began.Store(&now)
	defer q.began.Store(nil)
	err := f()
	q.failed = err != nil
	return err
}

func (q *queueCalls) report(r *engine.Report) {
	if began := q.began.Load(); began != nil && time.Since(*began) >= engine.StalledAfter {
		r.State, r.Err = health.Stalled, errSlowQueue
		r.Reason = engine.Reasonf("broker", "waiting for the queue to answer a change of the subscription")
	}
}

// warnIfKept reports messages that the broker may requeue late or, if they had no
// subscription, not at all. No client can see them, or make it do so.
func (ch *channel) warnIfKept() {
	if !ch.leaving && !ch.calls.failed || !ch.session.Lost() || ch.queue.Classic() || ch.queue.SingleActive() {
		return
	}
	const what = "the connection was lost during a change of the subscription; if its messages are not back in two minutes, " + topology.KeptAfterCrash
	if _, unacked := ch.reader.deliveries(); unacked > 0 {
		ch.c.log.Warn(what, "messages", unacked)
		ch.c.stats.NoteKept(fmt.Errorf("the broker may have kept %d messages of %q unacked: at %s %s", unacked, ch.queue.Name, time.Now().UTC().Format(time.RFC3339), what))
	}
}
