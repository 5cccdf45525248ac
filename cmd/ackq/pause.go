package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/queues"
)

type pauseResult struct {
	Queue          string `json:"queue"`
	Paused         bool   `json:"paused"`
	Workers        *int   `json:"workers"` // nil if they could not be asked
	OtherConsumers int    `json:"other_consumers"`
}

func (a *app) pauseCommand() *cobra.Command {
	return a.setPauseCommand(true, &cobra.Command{
		Use: "pause QUEUE", Short: "Pause all the workers of a queue, also those that start later",
		Long: "Pause all the workers of a queue, also those that start later, until 'ackq resume'.\n" +
			"Only workers with RemoteControl follow. Running handlers finish. A stream's group is STREAM@GROUP.",
	})
}

func (a *app) resumeCommand() *cobra.Command {
	return a.setPauseCommand(false, &cobra.Command{Use: "resume QUEUE", Short: "End the pause of a queue"})
}

func (a *app) setPauseCommand(paused bool, cmd *cobra.Command) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = exactArgs("QUEUE"), cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withConn(cmd.Context(), func(ctx context.Context, conn *broker.Conn) error {
			result, err := queues.Pause(ctx, conn, args[0], paused)
			if err != nil {
				return err
			}
			return a.printPause(args[0], paused, result)
		})
	}
	return cmd
}

func (a *app) printPause(name string, paused bool, r queues.PauseResult) error {
	line, text := pauseResult{Queue: name, Paused: paused, OtherConsumers: r.Others}, "resumed "+name
	if paused {
		text = "paused " + name
	}
	if r.WorkersErr == nil {
		line.Workers, text = &r.Workers, text+", with "+display.Plural(r.Workers, "worker")+" following"
	}
	if a.json {
		_ = a.out.json(line)
	} else {
		_ = a.out.linef("%s", text)
	}
	err := a.out.Flush()
	if r.WorkersErr != nil {
		a.errOut.printf("the workers are unknown: %v", r.WorkersErr)
	}
	switch {
	case r.UnknownGroup:
		a.errOut.printf("warning: there is no sign of the group %q: it has no dead-letter queue, and no reader has answered; if the name is mistyped, undo this with 'ackq resume %s'", name, name)
	case r.Others > 0 && r.Workers == 0 && r.WorkersErr == nil:
		a.errOut.printf("warning: %q still has %s; workers that have not opted in go on taking messages: %s", name, display.Plural(r.Others, "consumer"), remoteControlAdvice)
	case r.Others > 0:
		a.errOut.printf("warning: %q still has %s: still finishing handlers, on a temporary queue, or not opted in; see 'ackq workers %s', and for workers that it does not list, %s",
			name, display.Plural(r.Others, "consumer"), name, remoteControlAdvice)
	case paused && r.Workers == 0 && r.WorkersErr == nil:
		a.errOut.printf("only workers that have opted in follow a pause: %s", remoteControlAdvice)
	}
	return err
}
