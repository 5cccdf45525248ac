package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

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
	var perSecond rateLimit
	cmd := &cobra.Command{
		Use: "replay QUEUE", Short: "Send dead letters back to the queue that they failed in",
		Long: "Send dead letters back to the queue that they failed in, as first attempts.\n" +
			"Each is removed once its copy is confirmed, so an interrupted replay loses nothing.",
		Example: "  ackq dlq replay payments --error timeout --rate 100",
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only count what would be replayed")
	cmd.Flags().Var(&perSecond, "rate", "replay at most N letters a second")
	addHeaderLossFlag(cmd)
	return a.letterCommand(cmd, 0, func(ctx context.Context, l *letters) error {
		op := l.Count
		if !dryRun {
			op = l.Replay
			match, wait := l.filter.Match, perSecond.limiter()
			l.filter.Match = func(letter *dlx.Letter) bool {
				if !match(letter) {
					return false
				}
				_ = wait(ctx) // Replay checks ctx too
				return true
			}
		}
		n, err := l.apply(ctx, op)
		if dryRun {
			var unreadableErr error
			n, unreadableErr = l.withoutUnreadable(n)
			l.warn(unreadableErr)
		}
		return a.report(outcome{Action: "replay", Queue: l.source, Count: n, DryRun: dryRun}, err)
	})
}
