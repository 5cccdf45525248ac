package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/outbox"
)

// An outboxOutcome is the result of a retry or a discard.
type outboxOutcome struct {
	Action   string      `json:"action"`
	Count    int         `json:"count"`
	NotFound outbox.Seqs `json:"not_found"`
	DryRun   bool        `json:"dry_run"`
	Complete bool        `json:"complete"`
}

// An outboxChange is one run of the retry or the discard command.
type outboxChange struct {
	*app
	action, done     string
	seqs             outbox.Seqs // nil with --all
	all, dryRun, yes bool
}

func (c *outboxChange) command(short string, run func(*cobra.Command, []string) error) *cobra.Command {
	cmd := &cobra.Command{
		Use: c.action + " SEQ...|--all", Short: short, RunE: run,
		Example: fmt.Sprintf("  ackq outbox %[1]s 1042 1043\n  ackq outbox %[1]s --all", c.action),
		Args: seqArgs(&c.seqs, func(cmd *cobra.Command, args []string) error {
			if c.all == (len(args) > 0) {
				return usagef("%s takes either one SEQ or more, or --all", c.action)
			}
			return someArgs("SEQ", 0)(cmd, args)
		}),
	}
	cmd.Flags().BoolVar(&c.all, "all", false, "every message that is undeliverable now")
	return cmd
}

func (a *app) outboxRetryCommand(with withOutbox) *cobra.Command {
	c := &outboxChange{app: a, action: "retry", done: "ended the wait of"}
	return c.command("Have a relay try undeliverable messages at its next poll", with(c.retry))
}

func (a *app) outboxDiscardCommand(with withOutbox) *cobra.Command {
	c := &outboxChange{app: a, action: "discard", done: "discarded"}
	cmd := c.command("Delete undeliverable messages for good", with(c.discard))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !c.dryRun && !c.yes && !a.stdinIsTerminal {
			return usagef("discard deletes messages for good, and there is no terminal to ask on; pass --yes, or --dry-run to count them")
		}
		return nil
	}
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "only count what would be deleted")
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask first")
	return cmd
}

func (c *outboxChange) retry(ctx context.Context, o *outbox.Outbox) (err error) {
	seqs := c.seqs
	if c.all {
		if seqs, err = o.Pick(ctx, nil); err != nil {
			return err
		}
	}
	return c.report(o.Retry(ctx, seqs))
}

func (c *outboxChange) discard(ctx context.Context, o *outbox.Outbox) error {
	if c.yes && !c.all && !c.dryRun {
		return c.report(o.Discard(ctx, c.seqs))
	}
	picked, err := o.Pick(ctx, c.seqs)
	if err != nil {
		return fmt.Errorf("%w; nothing was deleted", err)
	}
	missing := slices.DeleteFunc(slices.Clone(c.seqs), picked.Has)
	if c.dryRun || len(picked) == 0 {
		return c.report(outbox.Result{Count: len(picked), Missing: missing}, nil)
	}
	if !c.yes {
		if err := c.confirm(ctx, fmt.Sprintf("Delete %s of the outbox for good?", undeliverables(len(picked)))); err != nil {
			return err
		}
	}
	result, err := o.Discard(ctx, picked)
	result.Missing = append(result.Missing, missing...)
	slices.Sort(result.Missing)
	return c.report(result, err)
}

// report prints how far the change got, also if err stopped it. A missing message is an error only if it was named.
func (c *outboxChange) report(r outbox.Result, err error) error {
	switch {
	case c.json:
		_ = c.out.json(outboxOutcome{c.action, r.Count, append(outbox.Seqs{}, r.Missing...), c.dryRun, err == nil})
	case c.dryRun:
		_ = c.out.linef("would %s %s", c.action, undeliverables(r.Count))
	default:
		_ = c.out.linef("%s %s", c.done, undeliverables(r.Count))
	}
	if len(r.Missing) > 0 && c.all {
		c.errOut.printf("a relay has sent, or someone else has discarded, %d more meanwhile", len(r.Missing))
	} else if len(r.Missing) > 0 {
		err = cmp.Or(err, notUndeliverable(r.Missing))
	}
	return cmp.Or(err, c.out.Flush())
}

func undeliverables(n int) string { return display.Plural(n, "undeliverable message") }
