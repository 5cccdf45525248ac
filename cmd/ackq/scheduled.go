package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/internal/ops/queues"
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

	open := a.addDatabaseFlag(cmd)
	withStore := func(ctx context.Context, f func(*transact.Store) error) error {
		store, closeStore, err := open(ctx)
		if err != nil {
			return err
		} else if store == nil {
			return usagef("give the outbox's database with --database or ACKQ_DATABASE_URL: %s", databaseForms)
		}
		defer closeStore()
		return f(store)
	}
	list.RunE = func(cmd *cobra.Command, _ []string) error {
		return withStore(cmd.Context(), func(store *transact.Store) error { return a.listScheduled(cmd.Context(), store, int(limit)) })
	}
	cancel.RunE = func(cmd *cobra.Command, keys []string) error {
		return withStore(cmd.Context(), func(store *transact.Store) error { return a.cancelScheduled(cmd.Context(), store, keys) })
	}
	list.ValidArgsFunction, cancel.ValidArgsFunction = cobra.NoFileCompletions, cobra.NoFileCompletions
	return cmd
}

func (a *app) listScheduled(ctx context.Context, store *transact.Store, limit int) error {
	widths, n := []int{20, 36, 12, 20, 16}, 0
	for s, err := range queues.EachScheduled(ctx, store) {
		if err != nil {
			return err
		}
		if n++; a.json {
			err = a.out.json(scheduledLine{s.Key, jsonTime(s.Due), s.Exchange, s.RoutingKey, s.Message.ID, s.Message.Type, len(s.Message.Body)})
		} else {
			if n == 1 {
				_ = a.out.row(widths, "DUE", "KEY", "EXCHANGE", "ROUTING KEY", "TYPE", "BYTES")
			}
			err = a.out.row(widths, formatTime(s.Due), s.Key, cmp.Or(s.Exchange, "-"), cmp.Or(s.RoutingKey, "-"), cmp.Or(s.Message.Type, "-"), strconv.Itoa(len(s.Message.Body)))
		}
		if err != nil || n == limit {
			return err
		}
	}
	if n == 0 {
		a.errOut.printf("no message is scheduled")
	}
	return nil
}

// cancelScheduled goes on after a key that is not found, and after a failure to print.
func (a *app) cancelScheduled(ctx context.Context, store *transact.Store, keys []string) error {
	var late []string
	for _, key := range keys {
		inTime, err := withTimeout(ctx, a.timeout, func(ctx context.Context) (bool, error) { return queues.CancelScheduled(ctx, store, key) })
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
