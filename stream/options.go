package stream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/topology"
)

const maxPartitions = 1000

var errNoConn = errors.New("conn is nil; get one from broker.Dial")

// Options describes a stream. The zero value is whatever exists under its name,
// or else a plain stream that keeps everything until the disk is full.
//
// RabbitMQ cannot change these once the stream exists, and one that differs in
// an option set here is an error. Give every process the same, since whichever
// comes first declares it.
type Options struct {
	// Partitions makes it a super stream: an exchange of its name, and that many
	// streams named Name-0, Name-1 and so on.
	Partitions int

	// BindingKeys names the partitions of a super stream that was made with
	// "rabbitmq-streams add_super_stream --binding-keys". They are the streams
	// Name-Key, numbered in this order. ackq declares no part of such a super
	// stream, so no other option can be set.
	BindingKeys []string

	// MaxAge and MaxBytes are the retention of each partition. The broker
	// removes whole segments, and never the one that it is writing, so it keeps
	// somewhat more. MaxAge is rounded up to seconds. Zero means no limit.
	MaxAge   time.Duration
	MaxBytes int64

	// SegmentBytes is the size of a segment. Zero means the broker's 500 MB.
	SegmentBytes int64

	// Bindings route messages to a plain stream. Their exchanges must exist.
	Bindings []broker.Binding

	// Args holds further queue arguments, such as "x-initial-cluster-size".
	Args map[string]any
}

// Declare makes sure that a stream or super stream exists, now and after every
// reconnect. A [Reader] and a [Publisher] declare their own. With
// Options.BindingKeys it only checks that the partitions exist.
func Declare(ctx context.Context, conn *broker.Conn, name string, opts Options) error {
	if _, err := declareLayout(ctx, conn, name, opts, false); err != nil {
		return fmt.Errorf("stream: %w", err)
	}
	return nil
}

// template checks the options, and returns the declaration of a partition without its name.
func (o *Options) template() (topology.Queue, error) {
	q := topology.Queue{Durable: true, Args: amqp.Table{topology.ArgType: topology.Stream}}
	switch keys := o.BindingKeys; {
	case o.Partitions < 0 || o.Partitions > maxPartitions:
		return q, fmt.Errorf("Options.Partitions is %d; use 1 to %d, or 0 for a plain stream", o.Partitions, maxPartitions)
	case o.MaxAge < 0 || o.MaxBytes < 0 || o.SegmentBytes < 0:
		return q, errors.New("Options.MaxAge, MaxBytes and SegmentBytes cannot be negative; 0 means the default")
	case o.Partitions > 0 && len(o.Bindings) > 0:
		return q, errors.New("Options.Bindings cannot pick a partition; publish to a super stream with a stream.Publisher")
	case len(keys) > 0 && (o.Partitions != 0 || o.MaxAge != 0 || o.MaxBytes != 0 || o.SegmentBytes != 0 || len(o.Bindings) > 0 || len(o.Args) > 0):
		return q, errors.New("Options.BindingKeys names a super stream that ackq does not declare; remove the other Options")
	case len(keys) > maxPartitions:
		return q, fmt.Errorf("Options.BindingKeys has %d keys; use up to %d", len(keys), maxPartitions)
	case slices.Contains(keys, ""), len(slices.Compact(slices.Sorted(slices.Values(keys)))) < len(keys):
		return q, errors.New("Options.BindingKeys has a key that is empty or repeated; name each partition once")
	}
	if o.MaxAge > 0 {
		q.Args[topology.ArgMaxAge] = strconv.FormatInt(int64((o.MaxAge-1)/time.Second)+1, 10) + "s"
	}
	if o.MaxBytes > 0 {
		q.Args[topology.ArgMaxBytes] = o.MaxBytes
	}
	if o.SegmentBytes > 0 {
		q.Args[topology.ArgSegmentBytes] = o.SegmentBytes
	}
	args, err := topology.Args("Options.Args", o.Args)
	if err != nil {
		return q, err
	}
	for arg, value := range args {
		if q.Args[arg] != nil {
			return q, fmt.Errorf("Options.Args[%q] is already set by ackq or by another option; remove it", arg)
		}
		q.Args[arg] = value
	}
	q.Required = slices.Sorted(maps.Keys(q.Args))
	q.Bindings, err = topology.NewBindings(o.Bindings)
	return q, err
}
