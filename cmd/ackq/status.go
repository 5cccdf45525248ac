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
	Suspects        *int         `json:"suspects"`
	DeadLetterQueue string       `json:"dead_letter_queue"`
	DeadLetters     *int         `json:"dead_letters"` // nil if there is no such queue

	// NoPermission names the queues that the user may not count. Their numbers are nil.
	NoPermission []string `json:"no_permission,omitempty"`

	permissionErr error // the error for the first of them
}

type tierStatus struct {
	Queue   string `json:"queue"`
	TierMS  int64  `json:"tier_ms"`
	Waiting int    `json:"waiting"`
}

func (a *app) statusCommand() *cobra.Command {
	var dead string
	cmd := &cobra.Command{
		Use: "status QUEUE", Short: "Show a queue's ready messages, consumers, retries and dead letters",
		Args: exactArgs("QUEUE"), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withConn(cmd.Context(), func(ctx context.Context, conn *broker.Conn) error {
				s, err := withTimeout(ctx, a.timeout, func(ctx context.Context) (*queueStatus, error) { return readStatus(ctx, conn, args[0], dead) })
				if err != nil {
					return err
				}
				if s.permissionErr != nil {
					a.errOut.printf("some counts are unknown: %v", s.permissionErr)
				}
				if a.json {
					return a.out.json(s)
				}
				return a.out.table(s.rows())
			})
		},
	}
	cmd.Flags().StringVar(&dead, "dead-letter-queue", "", deadQueueUsage)
	return cmd
}

func readStatus(ctx context.Context, conn *broker.Conn, queue, dead string) (*queueStatus, error) {
	s := &queueStatus{Queue: queue, RetryTiers: []tierStatus{}, DeadLetterQueue: cmp.Or(dead, queue+".dlq")}
	info, err := conn.Inspect(ctx, queue)
	deadInfo, deadErr := conn.Inspect(ctx, s.DeadLetterQueue)
	switch {
	case errors.Is(err, broker.ErrNotFound) && deadErr == nil: // as for a stream's group
		return nil, fmt.Errorf("%w (%q does exist, with %s: see 'ackq dlq list')", err, s.DeadLetterQueue, plural(deadInfo.Ready, "letter"))
	case err != nil:
		return nil, err
	case deadErr == nil:
		s.DeadLetters = &deadInfo.Ready
	case s.recordDenied(s.DeadLetterQueue, deadErr):
	case dead != "" || !errors.Is(deadErr, broker.ErrNotFound):
		return nil, deadErr
	}
	s.Ready, s.Consumers = info.Ready, info.Consumers

	if tiers, err := retry.Inspect(ctx, conn, queue); err == nil {
		s.Retrying = new(int)
		for _, t := range tiers {
			*s.Retrying += t.Ready
			s.RetryTiers = append(s.RetryTiers, tierStatus{t.Name, t.Tier.Milliseconds(), t.Ready})
		}
	} else if !s.recordDenied(queue+".retry.*", err) {
		return nil, err
	}
	if suspects, err := conn.Inspect(ctx, queue+".suspects"); err == nil || errors.Is(err, broker.ErrNotFound) {
		s.Suspects = &suspects.Ready
	} else if !s.recordDenied(queue+".suspects", err) {
		return nil, err
	}
	return s, nil
}

// recordDenied reports whether err says that the user may not count queue. If so, it records that.
func (s *queueStatus) recordDenied(queue string, err error) bool {
	if !errors.Is(err, broker.ErrNoPermission) {
		return false
	}
	s.NoPermission, s.permissionErr = append(s.NoPermission, queue), cmp.Or(s.permissionErr, err)
	return true
}

func (s *queueStatus) rows() [][]string {
	const hidden = " (no permission)"
	rows := [][]string{{"STATE", "MESSAGES", "QUEUE"}, {"ready", strconv.Itoa(s.Ready), s.Queue + " (" + plural(s.Consumers, "consumer") + ")"}}
	if s.Retrying == nil {
		rows = append(rows, []string{"retrying", "?", s.Queue + ".retry.*" + hidden})
	}
	for _, t := range s.RetryTiers {
		rows = append(rows, []string{"retrying", strconv.Itoa(t.Waiting), t.Queue})
	}
	if s.Suspects == nil {
		rows = append(rows, []string{"suspect", "?", s.Queue + ".suspects" + hidden})
	} else if *s.Suspects > 0 {
		rows = append(rows, []string{"suspect", strconv.Itoa(*s.Suspects), s.Queue + ".suspects"})
	}
	if slices.Contains(s.NoPermission, s.DeadLetterQueue) {
		return append(rows, []string{"dead", "?", s.DeadLetterQueue + hidden})
	} else if s.DeadLetters == nil {
		return append(rows, []string{"dead", "-", s.DeadLetterQueue + " (does not exist)"})
	}
	return append(rows, []string{"dead", strconv.Itoa(*s.DeadLetters), s.DeadLetterQueue})
}
