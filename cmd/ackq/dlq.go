package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
)

const deadQueueUsage = "the `queue` that holds the dead letters (default QUEUE.dlq)"

var reasons = []string{
	string(dlx.Failed), string(dlx.Rejected), string(dlx.Expired), string(dlx.MaxLength), string(dlx.DeliveryLimit), string(dlx.Unknown),
}

func (a *app) dlqCommand() *cobra.Command {
	return parentCommand("dlq", "List, show, replay, purge or export a queue's dead letters",
		a.listCommand(), a.showCommand(), a.replayCommand(), a.purgeCommand(), a.exportCommand())
}

// A selection holds the filter flags that all dlq commands share.
type selection struct {
	deadQueue, errorText, reason, before string
	ids, keys                            []string
	olderThan, newerThan                 age
	limit                                count
	allQueues                            bool
}

// filter measures ages from the time of this call, so that a second pass selects the same letters.
func (s *selection) filter() (dlx.Filter, error) {
	switch {
	case s.reason != "" && !slices.Contains(reasons, s.reason):
		return dlx.Filter{}, usagef("--reason is %q; use one of %s", s.reason, strings.Join(reasons, ", "))
	case slices.Contains(s.ids, ""):
		return dlx.Filter{}, usagef("--id is empty; give it a value or leave it out")
	case s.newerThan > 0 && s.olderThan >= s.newerThan:
		return dlx.Filter{}, usagef("no letter is both older than %v and newer than %v; swap them", &s.olderThan, &s.newerThan)
	}
	before, err := time.Parse(time.RFC3339, s.before)
	if s.before != "" && err != nil {
		return dlx.Filter{}, usagef("--before is %q; use a time such as 2026-01-31T09:00:00Z", s.before)
	}
	now := time.Now()
	return dlx.Filter{Limit: int(s.limit), AllQueues: s.allQueues, Match: func(l *dlx.Letter) bool {
		old, dated := age(now.Sub(l.FailedAt)), !l.FailedAt.IsZero()
		return strings.Contains(l.Error, s.errorText) &&
			(s.reason == "" || s.reason == string(l.Reason)) &&
			(s.ids == nil || slices.Contains(s.ids, l.ID)) &&
			(s.keys == nil || slices.Contains(s.keys, l.RoutingKey)) &&
			(s.before == "" || dated && l.FailedAt.Before(before)) &&
			(s.olderThan == 0 || dated && old > s.olderThan) &&
			(s.newerThan == 0 || dated && old < s.newerThan)
	}}, nil
}

// letters are the dead letters that a command line selects.
type letters struct {
	*dlx.Queue
	source string // the queue that they failed in
	filter dlx.Filter
	total  int // selected or not; -1 if the user may not count them
	errOut *stderrWriter

	unreadable int // unreadable letters that the latest pass selected
}

// letterCommand completes cmd with the filter flags, and makes it call f.
func (a *app) letterCommand(cmd *cobra.Command, limit count, f func(context.Context, *letters) error) *cobra.Command {
	s := &selection{limit: limit}
	flags := cmd.Flags()
	flags.StringVar(&s.errorText, "error", "", "only letters whose error contains this `text`")
	flags.StringVar(&s.reason, "reason", "", "only letters with this `reason`: "+strings.Join(reasons, ", "))
	flags.StringArrayVar(&s.ids, "id", nil, "only letters with this message `ID` (repeatable)")
	flags.StringArrayVar(&s.keys, "routing-key", nil, "only letters first published with this `key` (repeatable)")
	flags.Var(&s.olderThan, "older-than", "only letters that failed longer ago, such as 2h or 7d")
	flags.Var(&s.newerThan, "newer-than", "only letters that failed more recently")
	flags.StringVar(&s.before, "before", "", "only letters that failed before this `time`, in RFC 3339")
	flags.Var(&s.limit, "limit", "stop after N selected letters; 0 is no limit")
	flags.StringVar(&s.deadQueue, "dead-letter-queue", "", deadQueueUsage)
	flags.BoolVar(&s.allQueues, "all-queues", false, "also letters of other queues that share the dead-letter queue")
	_ = cmd.RegisterFlagCompletionFunc("reason", cobra.FixedCompletions(reasons, cobra.ShellCompDirectiveNoFileComp))

	cmd.Args, cmd.ValidArgsFunction = exactArgs("QUEUE"), cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		l := &letters{source: args[0], errOut: a.errOut}
		if l.filter, err = s.filter(); err != nil {
			return err
		}
		l.filter.AllowHeaderLoss, _ = cmd.Flags().GetBool(headerLossFlag) // false where there is no such flag
		return a.withConn(cmd.Context(), func(ctx context.Context, conn *broker.Conn) error {
			l.total, err = withTimeout(ctx, a.timeout, func(ctx context.Context) (_ int, err error) {
				if l.Queue, err = dlx.New(ctx, conn, dlx.Config{Queue: l.source, DeadLetterQueue: s.deadQueue}); err != nil {
					return 0, err
				}
				if n, err := l.Len(ctx); !errors.Is(err, broker.ErrNoPermission) {
					return n, err
				}
				return -1, nil
			})
			if codeOf(err) == exitNotFound && strings.HasSuffix(l.source, ".dlq") {
				return failf(exitNotFound, "QUEUE is the queue that the messages failed in; use %q", strings.TrimSuffix(l.source, ".dlq"))
			} else if err != nil {
				return err
			}
			return f(ctx, l)
		})
	}
	return cmd
}

// apply runs one pass over the letters, and shows its progress.
func (l *letters) apply(ctx context.Context, op func(context.Context, dlx.Filter) (int, error)) (int, error) {
	var read, selected atomic.Int64
	f := l.filter
	l.unreadable = 0
	f.Match = func(letter *dlx.Letter) bool {
		match := l.filter.Match(letter)
		if read.Add(1); match {
			selected.Add(1)
		}
		if match && letter.Unreadable {
			l.unreadable++
		}
		return match
	}
	defer l.errOut.progress(func() string {
		if l.total < 0 {
			return fmt.Sprintf("read %d letters, selected %d", read.Load(), selected.Load())
		}
		return fmt.Sprintf("read %d of %d letters, selected %d", read.Load(), l.total, selected.Load())
	})()
	return op(ctx, f)
}

// each calls visit for each selected letter, and returns how many it visited.
func (l *letters) each(ctx context.Context, visit func(*dlx.Letter) error) (int, error) {
	return l.apply(ctx, func(ctx context.Context, f dlx.Filter) (n int, _ error) {
		for letter, err := range l.Browse(ctx, f) {
			if err == nil {
				err = visit(letter)
			}
			if err != nil {
				return n, err
			}
			n++
		}
		return n, nil
	})
}

// emptyReason explains why no letter was selected.
func (l *letters) emptyReason() string {
	if l.total == 0 {
		return fmt.Sprintf("no dead letters of %q wait", l.source)
	} else if l.total < 0 {
		return fmt.Sprintf("no dead letters of %q wait, or the filters select none", l.source)
	}
	return fmt.Sprintf("none of the %s was selected; check the filters", plural(l.total, "dead letter"))
}
