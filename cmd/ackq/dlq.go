package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/letters"
)

const deadQueueUsage = "the `queue` that holds the dead letters (default QUEUE.dlq)"

func (a *app) dlqCommand() *cobra.Command {
	return parentCommand("dlq", "List, show, replay, edit, purge or export a queue's dead letters",
		a.listCommand(), a.showCommand(), a.replayCommand(), a.editCommand(), a.purgeCommand(), a.exportCommand())
}

// A letterRun is the dead letters that a command line selects.
type letterRun struct {
	cfg       letters.Config
	selection letters.Selection
	originals bool
	errOut    *stderrWriter

	// After an interrupt, an operation has stopGrace to put the letters back in order, or until forceStop ends.
	interrupt, forceStop context.Context
	stopGrace            time.Duration

	// These are set by withLetters.
	queue *letters.Queue
	total int // selected or not; -1 if the user may not count them

	unreadable   int // unreadable letters that the latest operation selected
	warnedOfRefs bool
}

// letterCommand completes cmd with the filter flags, and makes it call f with the dead-letter queue open.
func (a *app) letterCommand(cmd *cobra.Command, limit count, f func(context.Context, *letterRun) error) *cobra.Command {
	return a.filterCommand(cmd, limit, func(ctx context.Context, l *letterRun) error { return a.withLetters(ctx, l, f) })
}

// withLetters connects, opens the dead-letter queue of l, and calls f.
func (a *app) withLetters(ctx context.Context, l *letterRun, f func(context.Context, *letterRun) error) error {
	return a.withConn(ctx, func(ctx context.Context, conn *broker.Conn) (err error) {
		l.total, err = whileAnswered(ctx, conn, a.timeout, func(ctx context.Context) (_ int, err error) {
			if l.queue, err = letters.Open(ctx, conn, l.cfg); err != nil {
				return 0, err
			}
			return l.queue.Len(ctx)
		})
		switch source := l.cfg.Queue; {
		case err == nil:
			return f(ctx, l)
		case !errors.Is(err, broker.ErrNotFound):
		case strings.HasSuffix(source, ".dlq"):
			return failf(exitNotFound, "QUEUE is the queue that the messages failed in; use %q", strings.TrimSuffix(source, ".dlq"))
		case l.originals:
			return failf(exitNotFound, "there is no queue %q, so no letter of %q was edited; check the name and the vhost", l.cfg.DeadLetterQueue, source)
		}
		return err
	})
}

// watch runs one operation on the letters, and shows its progress. An interrupt closes the operation's
// Stop, and ends its context only later, so that the letters stay in order.
func (l *letterRun) watch(ctx context.Context, op func(context.Context, letters.Look) error) error {
	graceCtx, cancel := withGrace(ctx, l.stopGrace)
	defer cancel()
	defer context.AfterFunc(l.forceStop, cancel)()
	defer context.AfterFunc(ctx, func() {
		if l.interrupt.Err() == nil { // it is an outage, so waiting would not help
			cancel()
		}
	})()

	var p letters.Progress
	stop := l.errOut.progress(func() string { return l.describe(&p) })
	err := op(graceCtx, letters.Look{Selection: l.selection, Stop: ctx.Done(), Progress: &p})
	stop()
	if l.unreadable = int(p.Unreadable.Load()); l.total >= 0 {
		l.total = max(l.total, int(p.Read.Load()))
	}
	if errors.Is(err, letters.ErrStopped) {
		return fmt.Errorf("%w; no letter is lost; run it again for the rest", ctx.Err())
	} else if err == nil {
		l.warnOfMissingRefs(int(p.Selected.Load()))
	}
	return err
}

// warnOfMissingRefs leaves it to emptyReason if no letter was selected.
func (l *letterRun) warnOfMissingRefs(selected int) {
	refs := len(slices.Compact(slices.Sorted(slices.Values(l.selection.Filter.Refs))))
	if selected > 0 && selected < refs && selected != l.selection.Limit && !l.warnedOfRefs {
		l.warnedOfRefs = true
		l.errOut.printf("warning: found only %s for %d refs; the others are gone, mistyped, or left out by a filter: see 'ackq dlq list'", display.Plural(selected, l.noun()), refs)
	}
}

func (l *letterRun) describe(p *letters.Progress) string {
	switch read := int(p.Read.Load()); {
	case l.interrupt.Err() != nil:
		return "putting the letters back in order; press Ctrl-C again to skip that"
	case p.Waiting.Load():
		return "waiting for another operation on these letters"
	case read > l.total: // it is unknown, or another operation held some when they were counted
		return fmt.Sprintf("read %d letters, selected %d", read, p.Selected.Load())
	default:
		return fmt.Sprintf("read %d of %d letters, selected %d", read, l.total, p.Selected.Load())
	}
}

// each calls visit for each selected letter, and returns how many it visited.
func (l *letterRun) each(ctx context.Context, visit func(letters.Letter) error) (n int, err error) {
	err = l.watch(ctx, func(ctx context.Context, look letters.Look) (err error) {
		n, err = l.queue.Each(ctx, look, visit)
		return err
	})
	return n, err
}

// pick narrows the selection to the letters that it selects now, and returns how many those are.
func (l *letterRun) pick(ctx context.Context) (int, error) {
	err := l.watch(ctx, func(ctx context.Context, look letters.Look) (err error) {
		l.selection.Set, err = l.queue.Pick(ctx, look)
		return err
	})
	return l.selection.Set.Len(), err
}

// noun is what one of the letters is called.
func (l *letterRun) noun() string {
	if l.originals {
		return "original"
	}
	return "dead letter"
}

// emptyReason explains why no letter was selected.
func (l *letterRun) emptyReason() string {
	if l.total == 0 {
		return fmt.Sprintf("no %ss of %q wait", l.noun(), l.cfg.Queue)
	} else if l.total < 0 {
		return fmt.Sprintf("no %ss of %q wait, or the filters select none", l.noun(), l.cfg.Queue)
	}
	return fmt.Sprintf("none of the %s was selected; check the filters", display.Plural(l.total, l.noun()))
}
