package main

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/letters"
)

const (
	// maxErrorCell is how much of an error a table shows.
	maxErrorCell = 200

	// shortRefDigits tell a letter from a million others, but for one case in a million.
	shortRefDigits = 10
)

type letterSummary struct {
	ID         string     `json:"id"`
	Queue      string     `json:"queue"`
	RoutingKey string     `json:"routing_key"`
	Reason     dlx.Reason `json:"reason"`
	Attempts   int        `json:"attempts"`
	Error      string     `json:"error"`
	FailedAt   *time.Time `json:"failed_at"`
	BodyBytes  int        `json:"body_bytes"`
	Ref        string     `json:"ref"`
	Type       string     `json:"type"`
	Cause      string     `json:"cause"`
}

func (a *app) listCommand() *cobra.Command {
	var grouped bool
	cmd := &cobra.Command{
		Use: "list QUEUE", Short: "List dead letters, or count them by cause",
		Example: "  ackq dlq list payments --group\n  ackq dlq list payments --error timeout --newer-than 2h",
	}
	cmd.Flags().BoolVar(&grouped, "group", false, "group by cause: the error, with numbers, IDs and addresses masked")
	return a.letterCommand(cmd, 0, func(ctx context.Context, l *letterRun) error {
		var groups letters.Groups
		visit := a.lister()
		if grouped {
			visit = func(_ *output, letter letters.Letter) error { groups.Add(letter.Letter); return nil }
		}
		switch n, err := a.printEach(ctx, l, visit); {
		case err != nil:
			return err
		case n == 0:
			a.errOut.printf("%s", l.emptyReason())
		case grouped && a.json:
			return a.printGroupLines(&groups)
		case grouped:
			return a.printGroupTable(&groups)
		}
		return nil
	})
}

func (a *app) lister() func(*output, letters.Letter) error {
	var widths []int
	return func(out *output, l letters.Letter) error {
		if a.json {
			return out.json(letterSummary{
				l.ID, l.Queue, l.RoutingKey, l.Reason, l.Attempts, l.Error, jsonTime(l.FailedAt), len(l.Body),
				l.Ref.String(), l.Type, letters.CauseOf(l.Letter).ID(),
			})
		}
		if widths == nil { // the first letter sets the column widths
			widths = []int{20, max(len(l.ID)+2, 12), max(len(l.RoutingKey)+2, 12), 8, 8, shortRefDigits}
			_ = out.row(widths, "FAILED", "ID", "ROUTING KEY", "REASON", "ATTEMPTS", "REF", "ERROR")
		}
		return out.row(widths, formatTime(l.FailedAt), cmp.Or(l.ID, "-"), cmp.Or(l.RoutingKey, "-"), string(l.Reason),
			strconv.Itoa(l.Attempts), shortRef(l.Ref), display.Truncate(l.Error, maxErrorCell))
	}
}

func shortRef(ref letters.Ref) string { return ref.String()[:shortRefDigits] }
