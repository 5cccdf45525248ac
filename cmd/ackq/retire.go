package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/queues"
)

const retireHelp = `Deletes a queue and all that ackq has declared for it: partitions, delay queues,
suspects, dead letters, exchanges and its pause. For STREAM@GROUP it deletes what
is the group's own, and never the stream.

It refuses while anything holds a message or is in use, and says what. Stop the
publishers and the workers first.`

// A retireRun is one run of the retire command.
type retireRun struct {
	*app
	queues.RetireOptions
	name        string
	yes, dryRun bool
}

type retireResult struct {
	Queue     string        `json:"queue"`
	Parts     []queues.Part `json:"parts"`
	Obstacles []string      `json:"obstacles"`
	Messages  int           `json:"messages"`
	Kept      []string      `json:"kept"`
	DryRun    bool          `json:"dry_run"`
	Retired   bool          `json:"retired"`

	DelayedUntil time.Time `json:"delayed_until,omitzero"`
}

func (a *app) retireCommand() *cobra.Command {
	r := &retireRun{app: a}
	cmd := &cobra.Command{
		Use: "retire QUEUE", Short: "Delete a queue and all that was declared for it", Long: retireHelp,
		Example: "  ackq retire payments --dry-run\n  ackq retire payments",
		Args:    exactArgs("QUEUE"), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if r.Plain && r.Partitioned {
				return usagef("--plain and --partitioned each name a queue; retire one at a time")
			} else if r.name = args[0]; !r.dryRun && !r.yes && !a.stdinIsTerminal {
				return usagef("retire deletes queues for good, and there is no terminal to ask on; pass --yes, or --dry-run to list them")
			}
			return a.withConn(cmd.Context(), r.run)
		},
	}
	f := cmd.Flags()
	f.BoolVar(&r.Force, "force", false, "delete it with its messages, and although it is in use")
	f.BoolVarP(&r.yes, "yes", "y", false, "do not ask first")
	f.BoolVar(&r.dryRun, "dry-run", false, "only list what would be deleted, and what is in the way")
	f.BoolVar(&r.Plain, "plain", false, "retire the plain queue, and keep a partitioned one of the same name")
	f.BoolVar(&r.Partitioned, "partitioned", false, "retire the partitioned queue, and keep a plain one of the same name")
	f.StringVar(&r.DeadLetterQueue, "dead-letter-queue", "", "also refuse while this `queue` holds dead letters; it is never deleted")
	return cmd
}

func (r *retireRun) run(ctx context.Context, conn *broker.Conn) error {
	if r.dryRun || !r.yes {
		plan, err := queues.PlanRetire(ctx, conn, r.name, r.RetireOptions)
		switch {
		case err != nil:
			return err
		case r.dryRun:
			return r.printPlan(plan)
		case !r.Force && plan.Err() != nil:
			return r.refuse(plan)
		}
		r.sayObstacles(plan)
		r.sayDelayed(plan)
		r.Confirmed = &plan.Messages
		if err := r.confirm(ctx, fmt.Sprintf("Delete %q for good: %s?", r.name, describePlan(plan))); err != nil {
			return err
		}
	}
	plan, err := queues.Retire(ctx, conn, r.name, r.RetireOptions)
	switch {
	case err != nil && !r.Force && plan.Err() != nil:
		return r.refuse(plan)
	case err != nil:
		return err
	case r.json:
		_ = r.out.json(r.result(plan, true))
	default:
		_ = r.out.linef("retired %s: %s", r.name, describePlan(plan))
	}
	err = r.out.Flush()
	for _, name := range plan.Kept {
		r.errOut.printf("the exchange %q stays, since something else is bound to it", name)
	}
	if errors.Is(plan.Err(), broker.ErrInUse) {
		r.errOut.printf("it was in use, and a worker that still runs declares it again")
	}
	r.sayDelayed(plan)
	return err
}

func (r *retireRun) sayDelayed(plan queues.Plan) {
	if notice := plan.DelayedNotice(); notice != "" {
		r.errOut.printf("%s", notice)
	}
}

func describePlan(plan queues.Plan) string {
	return display.Plural(len(plan.Parts), "part") + " and " + display.Plural(plan.Messages, "message")
}

func (r *retireRun) result(plan queues.Plan, retired bool) retireResult {
	return retireResult{
		r.name, append([]queues.Part{}, plan.Parts...), append([]string{}, plan.Obstacles...), plan.Messages, append([]string{}, plan.Kept...), r.dryRun, retired, plan.DelayedUntil.UTC(),
	}
}

func (r *retireRun) printPlan(plan queues.Plan) error {
	if r.json {
		return r.out.json(r.result(plan, false))
	}
	rows := [][]string{strings.Fields("KIND MESSAGES CONSUMERS NAME")}
	for _, p := range plan.Parts {
		rows = append(rows, []string{p.Kind, strconv.Itoa(p.Messages), strconv.Itoa(p.Consumers), p.Name})
	}
	_ = r.out.table(rows)
	_ = r.out.linef("")
	for _, obstacle := range plan.Obstacles {
		_ = r.out.linef("%s", obstacle)
	}
	if plan.Err() != nil && !r.Force {
		return r.out.linef("would refuse to retire %s without --force", r.name)
	}
	if notice := plan.DelayedNotice(); notice != "" {
		_ = r.out.linef("%s", notice)
	}
	return r.out.linef("would retire %s: %s", r.name, describePlan(plan))
}

func (r *retireRun) sayObstacles(plan queues.Plan) {
	for _, obstacle := range plan.Obstacles {
		r.errOut.printf("%s", obstacle)
	}
}

func (r *retireRun) refuse(plan queues.Plan) error {
	if r.json {
		_ = r.out.json(r.result(plan, false))
		_ = r.out.Flush() // the refusal matters more than a write error
	}
	r.sayObstacles(plan)
	code := exitFailed
	if errors.Is(plan.Err(), broker.ErrUnavailable) {
		code = exitUnavailable
	}
	return failf(code, "%q was not retired, and nothing was deleted; remove what is in the way, or pass --force", r.name)
}
