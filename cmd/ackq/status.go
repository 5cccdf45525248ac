package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/retry"
)

type queueStatus struct {
	Queue           string       `json:"queue"`
	Ready           int          `json:"ready"`
	Consumers       int          `json:"consumers"`
	Retrying        *int         `json:"retrying"`
	RetryTiers      []tierStatus `json:"retry_tiers"`
	Scheduled       int          `json:"scheduled,omitempty"`
	Suspects        *int         `json:"suspects"`
	DeadLetterQueue string       `json:"dead_letter_queue"`
	DeadLetters     *int         `json:"dead_letters"` // nil if there is no such queue

	// These are set for a partitioned queue. The numbers above are then those of all partitions.
	Partitions  []partitionStatus `json:"partitions,omitempty"`
	Members     []string          `json:"members,omitzero"`
	OwnersError string            `json:"owners_error,omitempty"`

	// NoPermission names the queues that the user may not count. Their numbers are nil.
	NoPermission []string `json:"no_permission,omitempty"`

	permissionErr error // the error for the first of them
}

type tierStatus struct {
	Queue   string `json:"queue"`
	TierMS  int64  `json:"tier_ms"`
	Waiting int    `json:"waiting"`
}

// A statusRun is one run of the status command.
type statusRun struct {
	*app
	deadQueue                string
	partitioned, skipRetries bool
}

func (a *app) statusCommand() *cobra.Command {
	r := &statusRun{app: a}
	cmd := &cobra.Command{
		Use: "status QUEUE", Short: "Show a queue's ready messages, consumers, retries and dead letters",
		Args: exactArgs("QUEUE"), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withConn(cmd.Context(), func(ctx context.Context, conn *broker.Conn) error {
				s, err := r.read(ctx, conn, args[0])
				if err != nil {
					return err
				}
				return r.print(s)
			})
		},
	}
	f := cmd.Flags()
	f.StringVar(&r.deadQueue, "dead-letter-queue", "", deadQueueUsage)
	f.BoolVar(&r.partitioned, "partitioned", false, "show the partitioned queue, even if a plain one has the same name")
	f.BoolVar(&r.skipRetries, "skip-retries", false, "do not look for delay queues, which takes 64 requests for each partition")
	return cmd
}

func (r *statusRun) print(s *queueStatus) error {
	if s.permissionErr != nil {
		r.errOut.printf("some counts are unknown: %v", s.permissionErr)
	}
	if s.OwnersError != "" {
		r.errOut.printf("the owners are unknown: %s", s.OwnersError)
	}
	if r.json {
		return r.out.json(s)
	}
	if err := r.out.table(s.rows(r.skipRetries)); err != nil || s.Partitions == nil {
		return err
	}
	_ = r.out.linef("")
	return r.out.table(s.partitionRows())
}

func (r *statusRun) inspect(ctx context.Context, conn *broker.Conn, queue string) (broker.QueueInfo, error) {
	return withTimeout(ctx, r.timeout, func(ctx context.Context) (broker.QueueInfo, error) { return conn.Inspect(ctx, queue) })
}

func (r *statusRun) read(ctx context.Context, conn *broker.Conn, queue string) (*queueStatus, error) {
	s := &queueStatus{Queue: queue, RetryTiers: []tierStatus{}, DeadLetterQueue: cmp.Or(r.deadQueue, queue+".dlq")}
	dead, deadErr := r.inspect(ctx, conn, s.DeadLetterQueue)
	switch {
	case deadErr == nil:
		s.DeadLetters = &dead.Ready
	case s.recordDenied(s.DeadLetterQueue, deadErr), r.deadQueue == "" && errors.Is(deadErr, broker.ErrNotFound):
		deadErr = nil
	case !errors.Is(deadErr, broker.ErrNotFound):
		return nil, deadErr
	}
	err := r.readQueue(ctx, conn, s)
	if errors.Is(err, broker.ErrNotFound) && s.DeadLetters != nil { // as for a stream's group
		err = fmt.Errorf("%w (%q does exist, with %s: see 'ackq dlq list')", err, s.DeadLetterQueue, plural(dead.Ready, "letter"))
	}
	if err = cmp.Or(err, deadErr); err != nil {
		return nil, err
	}
	return s, nil
}

// readQueue fills in all of s but the dead letters. It looks for partitions only if it finds no plain queue.
func (r *statusRun) readQueue(ctx context.Context, conn *broker.Conn, s *queueStatus) error {
	if r.partitioned {
		return r.readPartitions(ctx, conn, s)
	}
	info, err := r.inspect(ctx, conn, s.Queue)
	if errors.Is(err, broker.ErrNotFound) || errors.Is(err, broker.ErrNoPermission) {
		if other := r.readPartitions(ctx, conn, s); !errors.Is(other, broker.ErrNotFound) && !errors.Is(other, broker.ErrNoPermission) {
			return other
		}
	}
	if err == nil {
		s.Ready, s.Consumers = info.Ready, info.Consumers
		s.Retrying, s.Suspects, err = r.readRelated(ctx, conn, s, s.Queue)
	}
	return err
}

// readRelated counts the retries and the suspects of a queue or a partition, and adds its delay queues to s.
func (r *statusRun) readRelated(ctx context.Context, conn *broker.Conn, s *queueStatus, queue string) (retrying, suspects *int, _ error) {
	if !r.skipRetries {
		tiers, err := withTimeout(ctx, r.timeout, func(ctx context.Context) ([]retry.DelayQueue, error) { return retry.Inspect(ctx, conn, queue) })
		if err == nil {
			retrying = new(int)
		} else if !s.recordDenied(queue+".retry.*", err) {
			return nil, nil, err
		}
		for _, t := range tiers {
			*retrying, s.Scheduled = *retrying+t.Ready, s.Scheduled+t.Scheduled
			s.RetryTiers = append(s.RetryTiers, tierStatus{t.Name, t.Tier.Milliseconds(), t.Ready})
		}
	}
	if info, err := r.inspect(ctx, conn, queue+".suspects"); err == nil || errors.Is(err, broker.ErrNotFound) {
		suspects = &info.Ready
	} else if !s.recordDenied(queue+".suspects", err) {
		return nil, nil, err
	}
	return retrying, suspects, nil
}

// recordDenied reports whether err says that the user may not count queue. If so, it records that.
func (s *queueStatus) recordDenied(queue string, err error) bool {
	if !errors.Is(err, broker.ErrNoPermission) {
		return false
	}
	s.NoPermission, s.permissionErr = append(s.NoPermission, queue), cmp.Or(s.permissionErr, err)
	return true
}

const hidden = " (no permission)"

func (s *queueStatus) rows(skipRetries bool) [][]string {
	readers, related := plural(s.Consumers, "consumer"), s.Queue
	if s.Partitions != nil {
		if related += "-*"; s.OwnersError == "" {
			readers = plural(len(s.Members), "member")
		}
		readers = plural(len(s.Partitions), "partition") + ", " + readers
	}
	ready := strconv.Itoa(s.Ready)
	if slices.ContainsFunc(s.Partitions, func(p partitionStatus) bool { return p.Ready == nil }) {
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
