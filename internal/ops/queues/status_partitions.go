package queues

import (
	"context"
	"errors"

	"github.com/ackq/ackq/broker"
)

// A Partition is one partition in a [Status]. A number that is not known is nil.
type Partition struct {
	Number    int    `json:"number"`
	Queue     string `json:"queue"`
	Owner     string `json:"owner"`
	Ready     *int   `json:"ready"`
	Backlog   *int   `json:"backlog"`
	Consumers *int   `json:"consumers"`
	Retrying  *int   `json:"retrying"`
	Suspects  *int   `json:"suspects"`

	// Err is why the broker did not count it, and Error is its text.
	Err   error  `json:"-"`
	Error string `json:"error,omitempty"`
}

// readPartitions fills in s for a partitioned queue.
func (r statusReader) readPartitions(ctx context.Context, s *Status) error {
	info, err := r.count.partitions(ctx, s.Queue)
	if err != nil {
		return err
	}
	if s.Members = append([]string{}, info.Members...); info.OwnersErr != nil {
		s.OwnersError = info.OwnersErr.Error()
	}
	s.Retrying, s.Suspects = new(int), new(int)
	for i, p := range info.Partitions {
		row := Partition{Number: i, Queue: p.Queue, Owner: p.Owner, Err: p.Err}
		if p.Err == nil {
			row.Ready, row.Consumers = &p.Ready, &p.Consumers
		} else {
			row.Error = p.Err.Error()
			s.recordDenied(p.Queue, p.Err)
		}
		if p.Backlog >= 0 {
			row.Backlog = &p.Backlog
		} else if p.Consumers == 0 { // nothing can be unacked
			row.Backlog = row.Ready
		}
		if row.Retrying, row.Suspects, err = r.readRelated(ctx, s, p.Queue); err != nil {
			return err
		}
		s.Ready, s.Consumers = s.Ready+p.Ready, s.Consumers+p.Consumers
		s.Retrying, s.Suspects = sum(s.Retrying, row.Retrying), sum(s.Suspects, row.Suspects)
		s.Partitions = append(s.Partitions, row)
	}
	return nil
}

// addPlain adds to s, which is of a partitioned queue, the plain queue of the same name. It returns nil if that is gone.
func (r statusReader) addPlain(ctx context.Context, s *Status) (*Status, error) {
	info, err := r.count.queue(ctx, s.Queue)
	if errors.Is(err, broker.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	retrying, suspects, err := r.readRelated(ctx, s, s.Queue)
	s.Ready, s.Consumers = s.Ready+info.Ready, s.Consumers+info.Consumers
	s.Retrying, s.Suspects = sum(s.Retrying, retrying), sum(s.Suspects, suspects)
	return &Status{Ready: info.Ready, Consumers: info.Consumers}, err
}

// sum is nil if either number is.
func sum(a, b *int) *int {
	if a == nil || b == nil {
		return nil
	}
	total := *a + *b
	return &total
}
