package main

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/ackq/ackq/broker"
)

// A partitionStatus has nil for a number that is not known.
type partitionStatus struct {
	Number    int    `json:"number"`
	Queue     string `json:"queue"`
	Owner     string `json:"owner"`
	Ready     *int   `json:"ready"`
	Backlog   *int   `json:"backlog"`
	Consumers *int   `json:"consumers"`
	Retrying  *int   `json:"retrying"`
	Suspects  *int   `json:"suspects"`
	Error     string `json:"error,omitempty"` // why the broker did not count it

	problem string // the same, in a few words
}

// readPartitions fills in s for a partitioned queue. Each partition has --timeout to itself.
func (r *statusRun) readPartitions(ctx context.Context, conn *broker.Conn, s *queueStatus) error {
	info, err := withTimeout(ctx, r.timeout, func(ctx context.Context) (broker.PartitionsInfo, error) { return conn.InspectPartitions(ctx, s.Queue) })
	if err != nil {
		return err
	}
	if s.Members = append([]string{}, info.Members...); info.OwnersErr != nil {
		s.OwnersError = info.OwnersErr.Error()
	}
	s.Retrying, s.Suspects = new(int), new(int)
	for i, p := range info.Partitions {
		row := partitionStatus{Number: i, Queue: p.Queue, Owner: p.Owner}
		if row.setCounts(p); p.Err != nil {
			s.recordDenied(p.Queue, p.Err)
		}
		if row.Retrying, row.Suspects, err = r.readRelated(ctx, conn, s, p.Queue); err != nil {
			return err
		}
		s.Ready, s.Consumers = s.Ready+p.Ready, s.Consumers+p.Consumers
		s.Retrying, s.Suspects = sum(s.Retrying, row.Retrying), sum(s.Suspects, row.Suspects)
		s.Partitions = append(s.Partitions, row)
	}
	return nil
}

func (row *partitionStatus) setCounts(p broker.PartitionInfo) {
	switch {
	case p.Err == nil:
		row.Ready, row.Consumers = &p.Ready, &p.Consumers
	case errors.Is(p.Err, broker.ErrNotFound):
		row.Error, row.problem = p.Err.Error(), " (does not exist)"
	case errors.Is(p.Err, broker.ErrNoPermission):
		row.Error, row.problem = p.Err.Error(), hidden
	default:
		row.Error, row.problem = p.Err.Error(), " (unavailable)"
	}
	if p.Backlog >= 0 {
		row.Backlog = &p.Backlog
	} else if p.Consumers == 0 { // nothing can be unacked
		row.Backlog = row.Ready
	}
}

// sum is nil if either number is.
func sum(a, b *int) *int {
	if a == nil || b == nil {
		return nil
	}
	total := *a + *b
	return &total
}

func (s *queueStatus) partitionRows() [][]string {
	rows := [][]string{strings.Fields("PARTITION READY BACKLOG RETRYING SUSPECTS OWNER")}
	for _, p := range s.Partitions {
		owner := cmp.Or(p.Owner, "-")
		if p.Owner == "" && (p.Consumers == nil || *p.Consumers > 0) {
			owner = "?"
		}
		rows = append(rows, []string{p.Queue + p.problem, number(p.Ready), number(p.Backlog), number(p.Retrying), number(p.Suspects), owner})
	}
	return rows
}

func number(n *int) string {
	if n == nil {
		return "?"
	}
	return strconv.Itoa(*n)
}
