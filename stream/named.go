package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/chunks"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// unknownPartitionsError says that nothing is declared, because the name belongs to an exchange
// that may be a super stream with named partitions. AMQP cannot list its bindings.
type unknownPartitionsError struct{ error }

func (e unknownPartitionsError) Unwrap() error { return e.error }

func keyedName(name, key string) string { return name + "-" + key }

// checkExchange refuses an exchange of the stream's name that has no numbered
// partitions, unless it is known to be an ordinary one.
func (l *layout) checkExchange(s *link.Session) error {
	if len(l.template.Bindings) > 0 {
		return nil
	}
	if l.declarer != nil {
		// Declaring what exists changes nothing, and fails unless it is durable and direct, as a super stream's is.
		switch err := l.declareExchange(s); {
		case link.Code(err) == amqp.PreconditionFailed:
			return nil
		case err != nil && link.Code(err) != amqp.AccessRefused:
			return err
		}
	}
	return unknownPartitionsError{fmt.Errorf("%w or stream: %q or %q, but an exchange has that name; "+
		"if it is a super stream with named partitions, such as %q, set Options.BindingKeys to its binding keys; "+
		"otherwise call Conn.DeclareExchange for it first, use another name, or bind a plain stream to it with Options.Bindings",
		broker.ErrNotFound, l.name, partitionName(l.name, 0), keyedName(l.name, "eu"))}
}

// findNamed returns the partitions of the exchange of the stream's name, or none if
// that is an ordinary one. If it cannot find out, it returns refused.
func (l *layout) findNamed(ctx context.Context, inspector *chunks.Client, want int, refused error) ([]string, error) {
	if l.conn.Restores(topology.ExchangeKey(l.name)) { // the program has declared it
		refused = nil
	}
	if inspector == nil {
		return nil, refused
	}
	bound, err := inspector.Partitions(ctx, l.name)
	if err != nil && refused != nil {
		return nil, errors.Join(refused, markOutage(ctx, err))
	}
	var names []string
	for _, name := range bound {
		switch {
		case !strings.HasPrefix(name, keyedName(l.name, "")):
			if refused != nil {
				refused = fmt.Errorf("%w; stream %q is bound to it, and is not named as a partition", refused, name)
			}
			return nil, refused
		case !slices.Contains(names, name): // a stream may be bound with several keys
			names = append(names, name)
		}
	}
	if want > 0 && len(names) > 0 && want != len(names) {
		return nil, fmt.Errorf("super stream %q has the %d named partitions %q; remove Options.Partitions", l.name, len(names), names)
	}
	return names, nil
}

// useNamed makes it a layout of these partitions, which must exist.
func (l *layout) useNamed(ctx context.Context, names []string) error {
	for _, name := range names {
		if err := topology.CheckQueueName(name); err != nil {
			return fmt.Errorf("a partition of %q: %w", l.name, err)
		}
	}
	l.streams, l.named, l.partitions, l.declarer = names, true, len(names), nil
	return l.create(ctx)
}
