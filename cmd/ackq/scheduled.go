package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/internal/ops/outbox"
	"github.com/ackq/ackq/transact"
)

type scheduledLine struct {
	Key        string     `json:"key"`
	Due        *time.Time `json:"due"`
	Exchange   string     `json:"exchange"`
	RoutingKey string     `json:"routing_key"`
	ID         string     `json:"id"`
	Type       string     `json:"type"`
	BodyBytes  int        `json:"body_bytes"`
}

type cancelLine struct {
	Key       string `json:"key"`
	Cancelled bool   `json:"cancelled"`
}

func (a *app) scheduledCommand() *cobra.Command {
	var limit count
	list := &cobra.Command{Use: "list", Short: "List the messages that wait in an outbox, earliest first", Args: exactArgs()}
	list.Flags().Var(&limit, "limit", "only the first N; 0 is no limit")
	cancel := &cobra.Command{Use: "cancel KEY...", Short: "Delete the waiting messages that have these schedule keys", Args: someArgs("KEY", 1)}
	cmd := parentCommand("scheduled", "List and cancel the scheduled messages of an outbox", list, cancel)

	with := a.addOutboxFlag(cmd)
	list.RunE = with(func(ctx context.Context, o *outbox.Outbox) error { return a.listScheduled(ctx, o, int(limit)) })
	cancel.RunE = with(func(ctx context.Context, o *outbox.Outbox) error {
		return a.cancelScheduled(ctx, o, cancel.Flags().Args())
	})
	list.ValidArgsFunction, cancel.ValidArgsFunction = cobra.NoFileCompletions, cobra.NoFileCompletions
	return cmd
}

func (a *app) listScheduled(ctx context.Context, o *outbox.Outbox, limit int) error {
	var widths []int
	return printList(a, o.Scheduled(ctx), limit, "no message is scheduled", func(s *transact.Outgoing) error {
		if a.json {
			return a.out.json(scheduledLine{s.ScheduleKey, jsonTime(s.NotBefore), s.Exchange, s.RoutingKey, s.ID, s.Type, len(s.Body)})
		}
		if widths == nil {
			widths = []int{20, 36, 12, 20, 16}
			_ = a.out.row(widths, "DUE", "KEY", "EXCHANGE", "ROUTING KEY", "TYPE", "BYTES")
		}
		return a.out.row(widths, formatTime(s.NotBefore), s.ScheduleKey, cmp.Or(s.Exchange, "-"), cmp.Or(s.RoutingKey, "-"), cmp.Or(s.Type, "-"), strconv.Itoa(len(s.Body)))
	})
}

// cancelScheduled goes on after a key that is not found, and after a failure to print.
func (a *app) cancelScheduled(ctx context.Context, o *outbox.Outbox, keys []string) error {
	var late []string
	for _, key := range keys {
		inTime, err := o.Cancel(ctx, key)
		if err != nil {
			return fmt.Errorf("cancel %q: %w", key, err)
		} else if !inTime {
			late = append(late, key)
		}
		if a.json {
			_ = a.out.json(cancelLine{key, inTime})
		} else if inTime {
			_ = a.out.linef("cancelled %s", key)
		}
		_ = a.out.Flush()
	}
	if len(late) > 0 {
		return failf(exitNotFound, "no message waits under %q; it has been sent or cancelled, or the key is mistyped", late)
	}
	return nil
}
