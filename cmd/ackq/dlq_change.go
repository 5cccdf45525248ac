package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/letters"
)

// An outcome is the result of a replay, an edit, a purge or an export to a file.
type outcome struct {
	Action   string `json:"action"`
	Queue    string `json:"queue"`
	Count    int    `json:"count"`
	DryRun   bool   `json:"dry_run"`
	Complete bool   `json:"complete"`
}

// report prints how far an action got, also if err stopped it, and returns err.
func (a *app) report(l *letterRun, o outcome, err error) error {
	o.Queue, o.Complete = l.cfg.Queue, err == nil
	switch what := fmt.Sprintf("%s of %s", display.Plural(o.Count, l.noun()), o.Queue); {
	case o.DryRun && err != nil:
		return err
	case a.json:
		_ = a.out.json(o)
	case o.DryRun:
		_ = a.out.linef("would %s %s", o.Action, what)
	default:
		_ = a.out.linef("%sed %s", strings.TrimSuffix(o.Action, "e"), what)
	}
	if err == nil && o.Count == 0 && l.total > 0 && l.selection.Set == nil && l.unreadable == 0 {
		a.errOut.printf("%s", l.emptyReason())
	}
	return cmp.Or(err, a.out.Flush())
}

// change applies op to the selected letters, and returns how many it has taken.
func (l *letterRun) change(ctx context.Context, perSecond rateLimit, op func(context.Context, letters.Change) (int, error)) (n int, err error) {
	err = l.watch(ctx, func(ctx context.Context, look letters.Look) (err error) {
		n, err = op(ctx, letters.Change{Selection: look.Selection, Rate: float64(perSecond), Stop: look.Stop, Progress: look.Progress})
		return err
	})
	return n, err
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
	return a.letterCommand(cmd, 0, func(ctx context.Context, l *letterRun) error {
		if !dryRun {
			n, err := l.change(ctx, perSecond, l.queue.Replay)
			return a.report(l, outcome{Action: "replay", Count: n}, err)
		}
		n, err := l.each(ctx, func(letters.Letter) error { return nil })
		n, unreadableErr := l.withoutUnreadable(n)
		l.warn(unreadableErr)
		return a.report(l, outcome{Action: "replay", Count: n, DryRun: true}, err)
	})
}
