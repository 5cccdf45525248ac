package main

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/queues"
)

type retryResult struct {
	Queue    string `json:"queue"`
	Sent     int    `json:"sent"`
	Complete bool   `json:"complete"`
}

func (a *app) retryCommand() *cobra.Command {
	return &cobra.Command{
		Use: "retry QUEUE", Short: "Send a queue's waiting retries now",
		Long: "Send a queue's waiting retries now, and not when they are due. After Ctrl-C the rest go on waiting.\n" +
			"For dead letters, use 'ackq dlq replay'.",
		Args: exactArgs("QUEUE"), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withConn(cmd.Context(), func(ctx context.Context, conn *broker.Conn) error { return a.sendRetries(ctx, conn, args[0]) })
		},
	}
}

func (a *app) sendRetries(ctx context.Context, conn *broker.Conn, name string) error {
	describe := func(n int) string { return fmt.Sprintf("sent %s of %s", display.Plural(n, "waiting message"), name) }
	var soFar atomic.Int64
	stopProgress := a.errOut.progress(func() string { return describe(int(soFar.Load())) })
	sent, err := queues.SendRetries(ctx, conn, name, func(sent int) { soFar.Store(int64(sent)) })
	stopProgress()
	switch {
	case err != nil && sent == 0 && ctx.Err() == nil:
	case a.json:
		_ = a.out.json(retryResult{name, sent, err == nil})
	default:
		_ = a.out.linef("%s", describe(sent))
	}
	return cmp.Or(err, a.out.Flush())
}
