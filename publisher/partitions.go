package publisher

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/partition"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/quiet"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// repairDelay lets the partition's consumer go first. It knows the options, and reports the loss.
	repairDelay = time.Second

	// repairTimeout bounds a repair, which may outlive the calls that wait for it.
	repairTimeout = 30 * time.Second
)

// partitions declares the partitions of a Publisher's queue where they are missing.
type partitions struct {
	conn     *link.Conn
	queue    partition.Queue // with the default options
	declarer *topology.Declarer
	repairs  singleflight.Group // by partition
}

// openPartitions returns nil if cfg has none. Otherwise it checks their count, and declares what is missing.
func openPartitions(ctx context.Context, conn *link.Conn, cfg *Config) (*partitions, error) {
	switch {
	case cfg.Partitions == 0:
		return nil, nil
	case cfg.Exchange == "":
		return nil, errors.New("Config.Partitions needs Config.Exchange; set it to the name of the consumers' queue")
	case cfg.AllowUnroutable:
		return nil, errors.New("Config.AllowUnroutable would lose the messages of a missing partition; remove it")
	}
	plain, err := topology.NewQueue(cfg.Exchange, topology.Options[broker.QueueType, broker.Binding]{})
	if err != nil {
		return nil, fmt.Errorf("Config.Exchange: %w", err)
	}
	// No log: it would warn only about options that the consumers have set.
	p := &partitions{conn: conn, declarer: &topology.Declarer{Log: quiet.New(slog.New(slog.DiscardHandler))}}
	if p.queue, err = partition.NewQueue(plain, cfg.Partitions, "Config.Partitions"); err != nil {
		return nil, err
	}
	_, err = link.Do(ctx, conn.Consume, func(s *link.Session) (struct{}, error) { return struct{}{}, p.declare(s) })
	// A message is unroutable until others have declared its partition with this count.
	if topology.AccessRefused(err) || errors.Is(err, partition.ErrUnknownOptions) {
		err = nil
	}
	return p, err
}

func (p *partitions) declare(s *link.Session) error {
	if exists, err := p.queue.Find(s); err != nil {
		return err
	} else if !exists {
		return p.queue.CreateLikeOthers(s, p.declarer)
	}
	if missing := p.queue.Missing(s); len(missing) > 0 {
		return p.queue.Repair(s, p.declarer, missing...)
	}
	return nil
}

// publish is pipe.Publish, but declares the partition of key and tries again if that is missing.
func (p *partitions) publish(ctx context.Context, out *pipe.Pipe, it *pipe.Item, key string) error {
	message := it.Message // the Pipe clears it
	err := out.Publish(ctx, it)
	if !errors.Is(err, ErrUnroutable) {
		return err
	}
	select {
	case result := <-p.repair(key):
		if result.Err != nil {
			return fmt.Errorf("%w: %w", ErrUnroutable, result.Err)
		}
		return out.Publish(ctx, &pipe.Item{Exchange: it.Exchange, Key: it.Key, Mandatory: true, Message: message})
	case <-ctx.Done():
		return err
	}
}

// repairAfter declares the partition of key if it turns out to be missing. The message is
// not sent again, since later ones of its key may be ahead of it by then. p may be nil.
func (p *partitions) repairAfter(it *pipe.Item, key string) {
	if p == nil {
		return
	}
	it.AddOnResult(func(err error) {
		if errors.Is(err, ErrUnroutable) {
			p.repair(key)
		}
	})
}

// repair begins to declare the partition of key, unless that is under way.
func (p *partitions) repair(key string) <-chan singleflight.Result {
	i := partition.Of(key, p.queue.Count)
	return p.repairs.DoChan(strconv.Itoa(i), func() (any, error) {
		ctx, cancel := context.WithTimeout(p.conn.Context(), repairTimeout)
		defer cancel()
		link.Sleep(ctx, repairDelay)
		_, err := link.Do(ctx, p.conn.Consume, func(s *link.Session) (struct{}, error) { return struct{}{}, p.repairOn(s, i) })
		if err != nil {
			err = fmt.Errorf("partition %q takes no messages, and cannot be declared again: %w", p.queue.QueueName(i), err)
			p.conn.Log.Error("a partition is missing", "error", err)
		}
		return nil, err
	})
}

func (p *partitions) repairOn(s *link.Session, i int) error {
	if exists, err := p.queue.Find(s); err != nil {
		return err
	} else if !exists { // making it again would undo a change of the count
		return errors.New("the whole queue has been deleted; start a consumer, or a new Publisher")
	}
	p.conn.Log.Warn("a partition or its binding was deleted, and is declared again; any messages in a deleted one are lost", "partition", p.queue.QueueName(i))
	return p.queue.Repair(s, p.declarer, i)
}
