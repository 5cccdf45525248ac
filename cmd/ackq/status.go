package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/queues"
)

const statusHelp = `With one QUEUE, shows it in detail. With several, shows one table with the worst
trouble first. With the management API it adds what 'ackq check' finds, and with
no QUEUE it shows all that the API lists. A stream's group is STREAM@GROUP.`

// A statusRun is one run of the status command.
type statusRun struct {
	*app
	queues.StatusOptions
	watch bool
}

func (a *app) statusCommand() *cobra.Command {
	r := &statusRun{app: a}
	cmd := &cobra.Command{
		Use: "status [QUEUE...]", Short: "Show queues' ready messages, consumers, retries and dead letters", Long: statusHelp,
		Example: "  ackq status payments\n  ackq status payments email orders@billing --watch\n  ackq status --management-url http://mq:15672",
		Args:    someArgs("QUEUE", 0), ValidArgsFunction: cobra.NoFileCompletions,
	}
	f := cmd.Flags()
	f.StringVar(&r.DeadLetterQueue, "dead-letter-queue", "", deadQueueUsage)
	f.BoolVar(&r.Partitioned, "partitioned", false, "show the partitioned queue, even if a plain one has the same name")
	f.BoolVar(&r.SkipRetries, "skip-retries", false, "do not look for delay queues, which takes 64 requests for each partition")
	f.BoolVarP(&r.watch, "watch", "w", false, "show the table again every 2 s, with charts, until Ctrl-C")
	management := a.addManagementFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 && !r.watch && !f.Changed("management-url") && !f.Changed("user") {
			return a.withConn(cmd.Context(), func(ctx context.Context, conn *broker.Conn) error { return r.showOne(ctx, conn, args[0]) })
		}
		api, err := management()
		if err != nil {
			return err
		}
		return r.showAll(cmd.Context(), args, api)
	}
	return cmd
}

func (r *statusRun) showOne(ctx context.Context, conn *broker.Conn, name string) error {
	r.Timeout = r.timeout
	s, err := queues.ReadStatus(ctx, conn, name, r.StatusOptions)
	switch missing := errors.Is(err, broker.ErrNotFound); {
	case missing && r.showGroup(ctx, conn, name):
		return nil
	case missing && s.DeadLetters != nil:
		return fmt.Errorf("%w (%q does exist, with %s: see 'ackq dlq list')", err, s.DeadLetterQueue, display.Plural(*s.DeadLetters, "letter"))
	case err != nil:
		return err
	}
	if s.Partitions == nil {
		if n, _ := whileAnswered(ctx, conn, r.timeout, func(ctx context.Context) (int, error) { return conn.CountPartitions(ctx, name) }); n > 0 {
			r.errOut.printf("this is the plain queue; for the one with %s of the same name, pass --partitioned", display.Plural(n, "partition"))
		}
	}
	return r.print(s)
}

// showGroup shows the table if name is a stream's group, which has no queue to show in detail. It reports whether it did.
func (r *statusRun) showGroup(ctx context.Context, conn *broker.Conn, name string) bool {
	if !strings.Contains(name, "@") || r.Partitioned {
		return false
	}
	view, err := queues.Read(ctx, conn, queues.Config{Names: []string{name}, DeadLetterQueues: map[string]string{name: r.DeadLetterQueue}}, r.timeout)
	if err != nil || !view.Queues[0].Stream || view.Queues[0].Dead == nil && len(view.Queues[0].Workers) == 0 {
		return false
	}
	r.printView(view)
	return true
}

func (r *statusRun) print(s *queues.Status) error {
	if s.PermissionErr != nil {
		r.errOut.printf("some counts are unknown: %v", s.PermissionErr)
	}
	if s.OwnersError != "" {
		r.errOut.printf("the owners are unknown: %s", s.OwnersError)
	}
	if r.json {
		return r.out.json(s)
	}
	if err := r.out.table(statusRows(s, r.SkipRetries)); err != nil || s.Partitions == nil {
		return err
	}
	_ = r.out.linef("")
	return r.out.table(partitionRows(s))
}

const hidden = " (no permission)"

func statusRows(s *queues.Status, skipRetries bool) [][]string {
	readers, related := display.Plural(s.Consumers, "consumer"), s.Queue
	if s.Partitions != nil {
		if related += "-*"; s.OwnersError == "" {
			readers = display.Plural(len(s.Members), "member")
		}
		readers = display.Plural(len(s.Partitions), "partition") + ", " + readers
	}
	if s.Paused {
		readers += ", paused"
	}
	ready := strconv.Itoa(s.Ready)
	if slices.ContainsFunc(s.Partitions, func(p queues.Partition) bool { return p.Ready == nil }) {
		ready += "+?"
	}
	rows := [][]string{{"STATE", "MESSAGES", "QUEUE"}, {"ready", ready, s.Queue + " (" + readers + ")"}}
	if s.Retrying == nil && !skipRetries {
		rows = append(rows, []string{"retrying", "?", related + ".retry.*" + hidden})
	} else if s.Partitions != nil && len(s.RetryTiers) > 0 {
		rows = append(rows, []string{"retrying", number(s.Retrying), related + ".retry.*"})
	}
	for i := 0; i < len(s.RetryTiers) && s.Partitions == nil; i++ {
		rows = append(rows, []string{"retrying", strconv.Itoa(s.RetryTiers[i].Waiting), s.RetryTiers[i].Queue})
	}
	if s.Scheduled > 0 {
		rows = append(rows, []string{"scheduled", strconv.Itoa(s.Scheduled), "ackq.delay"})
	}
	if s.Suspects == nil {
		rows = append(rows, []string{"suspect", "?", related + ".suspects" + hidden})
	} else if *s.Suspects > 0 {
		rows = append(rows, []string{"suspect", strconv.Itoa(*s.Suspects), related + ".suspects"})
	}
	if slices.Contains(s.NoPermission, s.DeadLetterQueue) {
		return append(rows, []string{"dead", "?", s.DeadLetterQueue + hidden})
	} else if s.DeadLetters == nil {
		return append(rows, []string{"dead", "-", s.DeadLetterQueue + " (does not exist)"})
	}
	return append(rows, []string{"dead", strconv.Itoa(*s.DeadLetters), s.DeadLetterQueue})
}
