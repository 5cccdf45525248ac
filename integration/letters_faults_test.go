package integration_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/ops/letters"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/internal/topology"
)

// A sweep cuts the link at each step of a replay or an edit in turn, with a new letter each time.
type sweep struct {
	*lettersScene
	edits           bool
	direct          *letters.Queue
	arrived, copied rig.Ledger // in the queue, and among the originals
}

// A cutter arranges a cut at one step. Its channel is closed once it has cut.
type cutter func(ctx context.Context, p *proxy.Proxy, step int) <-chan struct{}

func cutBeforeMethod(_ context.Context, p *proxy.Proxy, step int) <-chan struct{} {
	return p.CutAfter(step)
}

// cutBeforeConfirm lets a publish through, and loses the answer.
func cutBeforeConfirm(ctx context.Context, p *proxy.Proxy, step int) <-chan struct{} {
	const delay = 5 * time.Millisecond
	cut := make(chan struct{})
	p.SetDelay(delay)
	go func() {
		for ; ctx.Err() == nil; time.Sleep(delay / 5) {
			if p.Sent(proxy.Basic, proxy.BasicPublish) > step {
				p.Stall(proxy.ToClient)
				time.Sleep(4 * delay) // the publish is on its way; if it is slower, this is a cut before it
				p.Cut()
				close(cut)
				return
			}
		}
	}()
	return cut
}

func TestLettersSurviveACutAtEachStep(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"replay", "edit"} {
		for name, c := range map[string]struct {
			cutter
			reconnects bool
			leastSteps int
		}{"dies": {cutBeforeMethod, false, 20}, "reconnects": {cutBeforeMethod, true, 20}, "loses a confirm": {cutBeforeConfirm, false, 2}} {
			t.Run(action+" "+name, func(t *testing.T) {
				s := &sweep{lettersScene: lettersSetup(t, "quorum"), edits: action == "edit"}
				s.ctx, s.direct = t.Context(), s.operator()
				mq.Declare(t, s.originals, "quorum", topology.OriginalsQueue(s.queue).Args)
				step := 0
				for s.cutAt(step, c.cutter, c.reconnects) {
					step++
				}
				if t.Logf("it was cut at %d steps", step); step < c.leastSteps {
					t.Error("those are too few to cover the operation")
				}
			})
		}
	}
}

func (s *sweep) apply(ctx context.Context, q *letters.Queue, id string) error {
	if s.edits {
		return q.Edit(ctx, letters.Change{Selection: withIDs(id)}, &letters.Edit{Body: []byte("new")})
	}
	_, err := q.Replay(ctx, letters.Change{Selection: withIDs(id)})
	return err
}

// cutAt reports whether the operation had that many steps.
func (s *sweep) cutAt(step int, cutter cutter, reconnects bool) (wasCut bool) {
	id, other := fmt.Sprint("chosen-", step), fmt.Sprint("other-", step)
	mq.Publish(s.t, "", s.dlq, dlxLetter(s.queue, other, nil), dlxLetter(s.queue, id, []byte("old")))
	p, url := mq.Proxy(s.t)
	defer p.Close()
	q, conn := s.operatorAt(url)
	ctx, cancel := context.WithTimeout(s.ctx, rig.Timeout)
	defer cancel()
	cut, done := cutter(ctx, p, step), make(chan error, 1)
	go func() { done <- s.apply(ctx, q, id) }()
	var err error
	select {
	case err = <-done:
	case <-cut:
		if !reconnects {
			p.Close()
			_ = conn.Close()
		}
		err = <-done
	}
	if errors.Is(err, context.DeadlineExceeded) {
		s.t.Fatalf("at step %d it hung: %v", step, err)
	}
	select {
	case <-cut:
		wasCut = true
	default:
		wasCut = err != nil // the proxy says so only after the cut
	}
	p.Close()
	_ = conn.Close()
	s.check(id, other, err == nil || errors.Is(err, letters.ErrStillParked))
	return wasCut
}

// check finishes the job as an operator would, and then looks for both versions and for the other letter.
func (s *sweep) check(id, other string, saidSent bool) {
	sent := id + "/old"
	if s.edits {
		sent = id + "/new"
	}
	if s.collect(); saidSent && s.arrived.Times(sent) == 0 {
		s.t.Fatalf("it said that %s was sent", sent)
	}
	rig.Eventually(s.t, sent+" has arrived", func() bool {
		if s.arrived.Times(sent) == 0 {
			if err := s.apply(s.ctx, s.direct, id); !errors.Is(err, letters.ErrGone) { // it may be on its way back
				s.must(err)
			}
			s.collect()
		}
		return s.arrived.Times(sent) > 0
	})
	if s.edits && (s.copied.Times(id+"/old") == 0 || s.arrived.Times(id+"/old") > 0) {
		s.t.Fatalf("the original of %s is lost, or was replayed", id)
	}
	for mq.Take(s.t, s.dlq, 1)[0].MessageId != other { // the chosen letter may still be there too
	}
}

func (s *sweep) collect() {
	for queue, ledger := range map[string]*rig.Ledger{s.queue: &s.arrived, s.originals: &s.copied} {
		if n := mq.Ready(s.t, queue); n > 0 {
			for _, d := range mq.Take(s.t, queue, n) {
				ledger.Handled(d.MessageId + "/" + string(d.Body))
			}
		}
	}
}
