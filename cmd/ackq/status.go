package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/retry"
)

type queueStatus struct {
	Queue           string       `json:"queue"`
	Ready           int          `json:"ready"`
	Consumers       int          `json:"consumers"`
	Retrying        int          `json:"retrying"`
	RetryTiers      []tierStatus `json:"retry_tiers"`
	Suspects        int          `json:"suspects"`
	DeadLetterQueue string       `json:"dead_letter_queue"`
	DeadLetters     *int         `json:"dead_letters"` // nil if there is no such queue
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
		Args: takes("QUEUE"), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.connected(cmd.Context(), func(ctx context.Context, conn *broker.Conn) error {
				s, err := within(ctx, a.timeout, func(ctx context.Context) (*queueStatus, error) { return readStatus(ctx, conn, args[0], dead) })
				if err != nil {
					return err
				} else if a.json {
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
	parked, deadErr := conn.Inspect(ctx, s.DeadLetterQueue)
	switch {
	case errors.Is(err, broker.ErrNotFound) && deadErr == nil: // as for a stream's group
		return nil, fmt.Errorf("%w (%q does exist, with %s: see 'ackq dlq list')", err, s.DeadLetterQueue, plural(parked.Ready, "letter"))
	case err != nil:
		return nil, err
	case deadErr == nil:
		s.DeadLetters = &parked.Ready
	case dead != "" || !errors.Is(deadErr, broker.ErrNotFound):
		return nil, deadErr
	}
	s.Ready, s.Consumers = info.Ready, info.Consumers

	tiers, err := retry.Inspect(ctx, conn, queue)
	if err != nil {
		return nil, err
	}
	for _, t := range tiers {
		s.Retrying += t.Ready
		s.RetryTiers = append(s.RetryTiers, tierStatus{t.Name, t.Tier.Milliseconds(), t.Ready})
	}
	suspects, err := conn.Inspect(ctx, queue+".suspects")
	if err != nil && !errors.Is(err, broker.ErrNotFound) {
		return nil, err
	}
	s.Suspects = suspects.Ready
	return s, nil
}

func (s *queueStatus) rows() [][]string {
	rows := [][]string{{"STATE", "MESSAGES", "QUEUE"}, {"ready", strconv.Itoa(s.Ready), s.Queue + " (" + plural(s.Consumers, "consumer") + ")"}}
	for _, t := range s.RetryTiers {
		rows = append(rows, []string{"retrying", strconv.Itoa(t.Waiting), t.Queue})
	}
	if s.Suspects > 0 {
		rows = append(rows, []string{"suspect", strconv.Itoa(s.Suspects), s.Queue + ".suspects"})
	}
	if s.DeadLetters == nil {
		return append(rows, []string{"dead", "-", s.DeadLetterQueue + " (does not exist)"})
	}
	return append(rows, []string{"dead", strconv.Itoa(*s.DeadLetters), s.DeadLetterQueue})
}
