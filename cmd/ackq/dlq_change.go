package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/dlx"
)

// An outcome is the result of a replay, a purge or an export to a file.
type outcome struct {
	Action   string `json:"action"`
	Queue    string `json:"queue"`
	Count    int    `json:"count"`
	DryRun   bool   `json:"dry_run"`
	Complete bool   `json:"complete"`
}

// report prints how far an action got, also if err stopped it, and returns err.
func (a *app) report(o outcome, err error) error {
	o.Complete = err == nil
	switch what := fmt.Sprintf("%s of %s", plural(o.Count, "dead letter"), o.Queue); {
	case o.DryRun && err != nil:
		return err
	case a.json:
		_ = a.out.json(o)
	case o.DryRun:
		_ = a.out.linef("would %s %s", o.Action, what)
	default:
		_ = a.out.linef("%sed %s", strings.TrimSuffix(o.Action, "e"), what)
	}
	return cmp.Or(err, a.out.Flush())
}

func (a *app) replayCommand() *cobra.Command {
	var dryRun bool
	var perSecond pace
	cmd := &cobra.Command{
		Use: "replay QUEUE", Short: "Send dead letters back to the queue that they failed in",
		Long: "Send dead letters back to the queue that they failed in, as first attempts.\n" +
			"Each is removed once its copy is confirmed, so an interrupted replay loses nothing.",
		Example: "  ackq dlq replay payments --error timeout --rate 100",
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only count what would be replayed")
	cmd.Flags().Var(&perSecond, "rate", "replay at most N letters a second")
	return a.letterCommand(cmd, 0, func(ctx context.Context, l *letters) error {
		op := l.Count
		if !dryRun {
			op = l.Replay
			match, wait := l.filter.Match, perSecond.pacer()
			l.filter.Match = func(letter *dlx.Letter) bool {
				if !match(letter) {
					return false
				}
				_ = wait(ctx) // Replay sees for itself that it was interrupted
				return true
			}
		}
		n, err := l.apply(ctx, op)
		return a.report(outcome{Action: "replay", Queue: l.source, Count: n, DryRun: dryRun}, err)
	})
}

func (a *app) purgeCommand() *cobra.Command {
	var dryRun, yes bool
	cmd := &cobra.Command{
		Use: "purge QUEUE", Short: "Delete dead letters for good",
		Example: "  ackq dlq purge payments --older-than 30d",
		PreRunE: func(*cobra.Command, []string) error {
			if !dryRun && !yes && !a.stdinIsTerminal {
				return usagef("purge deletes letters for good, and there is no terminal to ask on; pass --yes, or --dry-run to count them")
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only count what would be deleted")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	return a.letterCommand(cmd, 0, func(ctx context.Context, l *letters) (err error) {
		o := outcome{Action: "purge", Queue: l.source, DryRun: dryRun}
		if dryRun || !yes {
			var latest time.Time
			selects := l.filter.Match
			l.filter.Match = func(letter *dlx.Letter) bool {
				if letter.FailedAt.After(latest) {
					latest = letter.FailedAt
				}
				return selects(letter)
			}
			n, err := l.apply(ctx, l.Count)
			if err != nil {
				return err
			} else if o.Count = n; dryRun || n == 0 {
				return a.report(o, nil)
			}
			if err := a.confirm(ctx, fmt.Sprintf("Delete %s of %q for good?", plural(n, "dead letter"), l.source)); err != nil {
				return err
			}
			// Not those that arrived during the question, even in place of the others.
			l.filter.Limit, l.filter.Match = n, func(letter *dlx.Letter) bool { return !letter.FailedAt.After(latest) && selects(letter) }
		}
		o.Count, err = l.apply(ctx, l.Purge)
		return a.report(o, err)
	})
}

func (a *app) confirm(ctx context.Context, question string) error {
	_, _ = fmt.Fprint(a.notes, question, " [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return fmt.Errorf("%w; nothing was deleted", ctx.Err())
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("the answer was not yes; nothing was deleted")
		}
		return nil
	}
}
