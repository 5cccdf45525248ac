package queues

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/ops/silence"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/retry"
)

// A Status is one reading of a queue, in detail. Its JSON is that of "ackq status QUEUE".
type Status struct {
	Queue           string `json:"queue"`
	Ready           int    `json:"ready"`
	Consumers       int    `json:"consumers"`
	Retrying        *int   `json:"retrying"`
	RetryTiers      []Tier `json:"retry_tiers"`
	Scheduled       int    `json:"scheduled,omitempty"`
	Suspects        *int   `json:"suspects"`
	DeadLetterQueue string `json:"dead_letter_queue"`
	DeadLetters     *int   `json:"dead_letters"` // nil if there is no such queue

	// These are set for a partitioned queue. The numbers above are then those of all partitions.
	Partitions  []Partition `json:"partitions,omitempty"`
	Members     []string    `json:"members,omitzero"`
	OwnersError string      `json:"owners_error,omitempty"`

	// NoPermission names the queues that the user may not count. Their numbers are nil.
	// PermissionErr is the error for the first of them.
	NoPermission  []string `json:"no_permission,omitempty"`
	PermissionErr error    `json:"-"`

	Paused bool `json:"paused,omitempty"`
}

// A Tier is one delay queue of a queue, or its part of the shared ones.
type Tier struct {
	Queue   string `json:"queue"`
	TierMS  int64  `json:"tier_ms"`
	Waiting int    `json:"waiting"`
}

// StatusOptions are the options of [ReadStatus].
type StatusOptions struct {
	DeadLetterQueue string        // NAME.dlq by default; one that is named must exist
	Partitioned     bool          // read the partitioned queue, even if a plain one has the same name
	SkipRetries     bool          // leave Retrying nil
	Timeout         time.Duration // how long the broker may answer nothing; it must be positive
}

// ReadStatus reads one queue or partitioned queue. It looks for every name that the queue can have,
// and the broker logs those that are missing. So poll with a [Monitor] instead.
//
// After an error, the Status has what was read until then.
func ReadStatus(ctx context.Context, conn *broker.Conn, name string, opts StatusOptions) (*Status, error) {
	s, err := statusReader{directCounter{conn, opts.Timeout}, opts}.read(ctx, name)
	if err == nil {
		ctx, cancel := silence.WithTimeout(ctx, conn, opts.Timeout)
		defer cancel()
		s.Paused = isPaused(ctx, conn, name)
	}
	return s, err
}

// A counter asks the broker for the numbers in a Status.
type counter interface {
	queue(ctx context.Context, name string) (broker.QueueInfo, error)
	partitions(ctx context.Context, name string) (broker.PartitionsInfo, error)
	retries(ctx context.Context, queue string) ([]retry.DelayQueue, error)
}

// A directCounter remembers nothing.
type directCounter struct {
	conn    *broker.Conn
	timeout time.Duration
}

func (c directCounter) queue(ctx context.Context, name string) (broker.QueueInfo, error) {
	ctx, cancel := silence.WithTimeout(ctx, c.conn, c.timeout)
	defer cancel()
	return c.conn.Inspect(ctx, name)
}

func (c directCounter) partitions(ctx context.Context, name string) (broker.PartitionsInfo, error) {
	ctx, cancel := silence.WithTimeout(ctx, c.conn, c.timeout)
	defer cancel()
	return c.conn.InspectPartitions(ctx, name)
}

func (c directCounter) retries(ctx context.Context, queue string) ([]retry.DelayQueue, error) {
	ctx, cancel := silence.WithTimeout(ctx, c.conn, c.timeout)
	defer cancel()
	return retry.Inspect(ctx, c.conn, queue)
}

// A statusReader makes a Status from what its counter says.
type statusReader struct {
	count counter
	StatusOptions
}

func (r statusReader) read(ctx context.Context, name string) (*Status, error) {
	s := &Status{Queue: name, RetryTiers: []Tier{}, DeadLetterQueue: cmp.Or(r.DeadLetterQueue, topology.DeadQueue(name))}
	dead, deadErr := r.count.queue(ctx, s.DeadLetterQueue)
	switch {
	case deadErr == nil:
		s.DeadLetters = &dead.Ready
	case s.recordDenied(s.DeadLetterQueue, deadErr), r.DeadLetterQueue == "" && errors.Is(deadErr, broker.ErrNotFound):
		deadErr = nil
	case !errors.Is(deadErr, broker.ErrNotFound):
		return s, deadErr
	}
	return s, cmp.Or(r.readQueue(ctx, s), deadErr)
}

// readQueue fills in all of s but the dead letters. It looks for partitions only if it finds no plain queue.
func (r statusReader) readQueue(ctx context.Context, s *Status) error {
	if r.Partitioned {
		return r.readPartitions(ctx, s)
	}
	info, err := r.count.queue(ctx, s.Queue)
	if notSeen(err) {
		if other := r.readPartitions(ctx, s); !notSeen(other) {
			return other
		}
	}
	if err == nil {
		s.Ready, s.Consumers = info.Ready, info.Consumers
		s.Retrying, s.Suspects, err = r.readRelated(ctx, s, s.Queue)
	}
	return err
}

// notSeen reports whether err says that a queue is missing, or may be.
func notSeen(err error) bool {
	return errors.Is(err, broker.ErrNotFound) || errors.Is(err, broker.ErrNoPermission)
}

// readRelated counts the retries and the suspects of a queue or a partition, and adds its delay queues to s.
func (r statusReader) readRelated(ctx context.Context, s *Status, queue string) (retrying, suspects *int, _ error) {
	if !r.SkipRetries {
		tiers, err := r.count.retries(ctx, queue)
		if err == nil {
			retrying = new(int)
		} else if !s.recordDenied(queue+".retry.*", err) {
			return nil, nil, err
		}
		for _, t := range tiers {
			*retrying, s.Scheduled = *retrying+t.Ready, s.Scheduled+t.Scheduled
			s.RetryTiers = append(s.RetryTiers, Tier{t.Name, t.Tier.Milliseconds(), t.Ready})
		}
	}
	if info, err := r.count.queue(ctx, suspectsQueue(queue)); err == nil || errors.Is(err, broker.ErrNotFound) {
		suspects = &info.Ready
	} else if !s.recordDenied(suspectsQueue(queue), err) {
		return nil, nil, err
	}
	return retrying, suspects, nil
}

func suspectsQueue(queue string) string {
	return topology.SuspectsQueue(&topology.Queue{Name: queue}).Name
}

// recordDenied reports whether err says that the user may not count queue. If so, it records that.
func (s *Status) recordDenied(queue string, err error) bool {
	if !errors.Is(err, broker.ErrNoPermission) {
		return false
	}
	s.NoPermission, s.PermissionErr = append(s.NoPermission, queue), cmp.Or(s.PermissionErr, err)
	return true
}
