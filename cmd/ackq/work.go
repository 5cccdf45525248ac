package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/health"
)

func (a *app) workCommand() *cobra.Command {
	var cfg consumer.Config
	cmd := &cobra.Command{
		Use: "work QUEUE -- COMMAND [ARG...]", Short: "Run a command for each message, with retries and dead letters",
		Long: "Run a command for each message, with the body on stdin, metadata in ACKQ_* variables, and no shell.\n" +
			"Exit code 0 acks the message, 65 dead-letters it, and any other retries it. A missing queue is declared.",
		Example: "  ackq work thumbnails --workers 4 --handler-timeout 1m -- ./resize.py --width 200",
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("work takes QUEUE, then --, then the command")
			}
			return exactArgs("QUEUE")(cmd, args[:1])
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch kind := cfg.QueueOptions.Type; {
			case cfg.Workers < 1 || cfg.Retry.MaxAttempts < 1 || cfg.Drain <= 0:
				return usagef("--workers, --attempts and --drain must be positive")
			case cfg.HandlerTimeout < 0:
				return usagef("--handler-timeout is negative; 0 is no limit")
			case kind != "" && kind != broker.Quorum && kind != broker.Classic:
				return usagef("--queue-type is %q; use quorum or classic", kind)
			}
			if _, err := exec.LookPath(args[1]); err != nil {
				return usagef("%w; COMMAND is a program and its arguments, so for a shell use: -- sh -c '...'", err)
			}
			cfg.Queue = args[0]
			return a.work(cmd.Context(), cfg, args[1:])
		},
	}
	f := cmd.Flags()
	f.IntVar(&cfg.Workers, "workers", 1, "run `N` commands at once")
	f.IntVar(&cfg.Retry.MaxAttempts, "attempts", 5, "dead-letter a message after `N` failed runs, which are 1s, 2s, 4s and so on apart")
	f.DurationVar(&cfg.HandlerTimeout, "handler-timeout", 0, "kill a command after this long, as a failed run (default no limit)")
	f.DurationVar(&cfg.Drain, "drain", 25*time.Second, "how long running commands may go on after a signal")
	f.StringVar((*string)(&cfg.QueueOptions.Type), "queue-type", "", "the queue's `type`, quorum or classic (default as it exists, or quorum)")
	f.Var((*count)(&cfg.Partitions), "partitions", "the queue has N partitions, which the processes share; messages of one key run in order")
	f.BoolVar(&cfg.NoDeclare, "no-declare", false, "declare nothing: the queue, its dead-letter queue and its delay queues must exist")
	f.BoolVar(&cfg.RemoteControl, "remote-control", false, "let 'ackq workers' see this worker, and 'ackq pause' pause it")
	_ = cmd.RegisterFlagCompletionFunc("queue-type", cobra.FixedCompletions([]string{"quorum", "classic"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// work does not give up on the broker once it has started, unlike the other commands.
func (a *app) work(ctx context.Context, cfg consumer.Config, argv []string) error {
	log := a.logger(slog.LevelInfo)
	conn, err := a.dial(ctx, broker.Dialer{Logger: log})
	if err != nil {
		return err
	}
	defer conn.Close()
	c, err := whileAnswered(ctx, conn, a.timeout, func(ctx context.Context) (*consumer.Consumer, error) {
		if cfg.NoDeclare && cfg.Partitions == 0 { // the consumer would wait for a mistyped queue for ever
			if _, err := conn.Inspect(ctx, cfg.Queue); errors.Is(err, broker.ErrNotFound) {
				if n, _ := conn.CountPartitions(ctx, cfg.Queue); n > 0 {
					return nil, fmt.Errorf("%q has %d partitions; pass --partitions %[2]d", cfg.Queue, n)
				}
				return nil, err
			}
		}
		return consumer.New(ctx, conn, cfg)
	})
	if err != nil {
		return err
	}

	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	w := &worker{app: a, argv: argv, env: baseEnv(a.env, a.url), log: log, running: running, stop: stop}
	defer context.AfterFunc(ctx, func() { log.Info("draining; a second signal kills the running commands", "drain", cfg.Drain) })()
	defer context.AfterFunc(a.forceStop, func() { _ = c.Close(a.forceStop) })()
	log.Info("working", "queue", cfg.Queue, "workers", cfg.Workers)
	err = c.Run(running, w.handle)
	s := c.Status()
	log.Info("stopped", "acked", s.Acked, "retried", s.Retried, "dead_lettered", s.DeadLettered)
	if errors.As(err, new(*health.DrainError)) {
		return fmt.Errorf("%w; their messages are back in the queue", err)
	} else if ctx.Err() != nil {
		return err
	}
	return cmp.Or(err, context.Cause(running))
}
