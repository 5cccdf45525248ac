package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/queues"
)

const remoteControlAdvice = "set RemoteControl in their Config, or pass --remote-control to 'ackq work'"

type workerLine struct {
	Queue string `json:"queue"`
	queues.Worker
}

func (a *app) workersCommand() *cobra.Command {
	return &cobra.Command{
		Use: "workers QUEUE...", Short: "Show each worker's state, partitions, window and reason for waiting",
		Long: "Show each worker's state, partitions, window and reason for waiting.\nOnly workers with RemoteControl answer. A stream's group is STREAM@GROUP.",
		Args: someArgs("QUEUE", 1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			slices.Sort(args)
			return a.withConn(cmd.Context(), func(ctx context.Context, conn *broker.Conn) error {
				return a.showWorkers(ctx, conn, slices.Compact(args))
			})
		},
	}
}

func (a *app) showWorkers(ctx context.Context, conn *broker.Conn, names []string) error {
	workers, err := queues.Workers(ctx, conn, names)
	rows := [][]string{strings.Fields("QUEUE PROCESS STATE PARTITIONS WINDOW ACTIVE WAITING ACKED RETRIED DEAD REASON")}
	for _, name := range names {
		if len(workers[name]) == 0 && err == nil {
			a.errOut.printf("no worker of %q has answered; if some run, %s", name, remoteControlAdvice)
		}
		for _, w := range workers[name] {
			if a.json {
				_ = a.out.json(workerLine{name, w})
				continue
			}
			row := []string{name, w.Process, w.State, cmp.Or(display.Ranges(w.Partitions, "-", ","), "-")}
			for _, n := range []any{w.Window, w.Active, w.Waiting, w.Acked, w.Retried, w.DeadLettered} {
				row = append(row, fmt.Sprint(n))
			}
			reasons := slices.DeleteFunc([]string{w.Reason, w.Error}, func(text string) bool { return text == "" })
			rows = append(rows, append(row, cmp.Or(strings.Join(reasons, "; "), "-")))
		}
	}
	if len(rows) > 1 {
		_ = a.out.table(rows)
	}
	return cmp.Or(a.out.Flush(), err)
}
