package main

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/outbox"
	"github.com/ackq/ackq/transact"
)

type backlogLine struct {
	Messages      int   `json:"messages"`
	Undeliverable int   `json:"undeliverable"`
	Blocked       int   `json:"blocked"`
	Scheduled     int   `json:"scheduled"`
	OldestMS      int64 `json:"oldest_ms"`
}

type undeliverableLine struct {
	Seq        int64      `json:"seq"`
	EnqueuedAt *time.Time `json:"enqueued_at"`
	Key        string     `json:"key"`
	Exchange   string     `json:"exchange"`
	RoutingKey string     `json:"routing_key"`
	ID         string     `json:"id"`
	Type       string     `json:"type"`
	Attempts   int        `json:"attempts"`
	Error      string     `json:"error"`
	BodyBytes  int        `json:"body_bytes"`
}

func (a *app) outboxCommand() *cobra.Command {
	cmd := parentCommand("outbox", "Show an outbox's backlog, and retry or discard its undeliverable messages")
	with := a.addOutboxFlag(cmd)

	status := &cobra.Command{Use: "status", Short: "Count the messages that have not been sent", Args: exactArgs(), RunE: with(a.showBacklog)}
	var limit count
	list := &cobra.Command{
		Use: "list", Short: "List the undeliverable messages, oldest first", Args: exactArgs(),
		RunE: with(func(ctx context.Context, o *outbox.Outbox) error { return a.listUndeliverable(ctx, o, int(limit)) }),
	}
	list.Flags().Var(&limit, "limit", "only the first N; 0 is no limit")

	cmd.AddCommand(status, list, a.outboxShowCommand(with), a.outboxRetryCommand(with), a.outboxDiscardCommand(with))
	for _, sub := range cmd.Commands() {
		sub.ValidArgsFunction = cobra.NoFileCompletions
	}
	return cmd
}

func (a *app) showBacklog(ctx context.Context, o *outbox.Outbox) error {
	b, err := o.Backlog(ctx)
	if err != nil {
		return err
	} else if a.json {
		return a.out.json(backlogLine{b.Messages, b.Undeliverable, b.Blocked, b.Scheduled, b.Oldest.Milliseconds()})
	}
	oldest := "-"
	if b.Messages > 0 {
		oldest = b.Oldest.Round(time.Second).String()
	}
	return a.out.table([][]string{
		{"MESSAGES", "UNDELIVERABLE", "BLOCKED", "OLDEST", "SCHEDULED"},
		{strconv.Itoa(b.Messages), strconv.Itoa(b.Undeliverable), strconv.Itoa(b.Blocked), oldest, strconv.Itoa(b.Scheduled)},
	})
}

func (a *app) listUndeliverable(ctx context.Context, o *outbox.Outbox, limit int) error {
	var widths []int
	return printList(a, o.Undeliverable(ctx, nil), limit, "no message is undeliverable", func(m *transact.Undeliverable) error {
		if a.json {
			return a.out.json(undeliverableLine{m.Seq, jsonTime(m.EnqueuedAt), m.Key, m.Exchange, m.RoutingKey, m.ID, m.Type, m.Attempts, m.Error, len(m.Body)})
		}
		seq := strconv.FormatInt(m.Seq, 10)
		if widths == nil { // the first message sets the column widths
			widths = []int{len(seq) + 2, 20, max(len(m.Key)+2, 12), max(len(m.Exchange)+2, 8), max(len(m.RoutingKey)+2, 12), 8}
			_ = a.out.row(widths, "SEQ", "ENQUEUED", "KEY", "EXCHANGE", "ROUTING KEY", "ATTEMPTS", "ERROR")
		}
		return a.out.row(widths, seq, formatTime(m.EnqueuedAt), cmp.Or(m.Key, "-"), cmp.Or(m.Exchange, "-"), cmp.Or(m.RoutingKey, "-"),
			strconv.Itoa(m.Attempts), display.Truncate(m.Error, maxErrorCell))
	})
}

// seqArgs stores the arguments that check accepts in seqs.
func seqArgs(seqs *outbox.Seqs, check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) (err error) {
		if err := check(cmd, args); err != nil {
			return err
		} else if *seqs, err = outbox.ParseSeqs(args); err != nil {
			return usagef("%w; use one from the SEQ column of 'ackq outbox list'", err)
		}
		return nil
	}
}

func notUndeliverable(seqs outbox.Seqs) error {
	return failf(exitNotFound, "no undeliverable message has the SEQ %s; it has been sent or discarded, has not failed, or the number is mistyped", seqs)
}
