package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/ops/silence"
	"github.com/ackq/ackq/publisher"
)

// partitionRoutingKey matches the keys that partitions are bound with, such as 3 and 3/12.
var partitionRoutingKey = regexp.MustCompile(`^[0-9]{1,4}(/[0-9]{1,4})?$`)

// openPartitioned opens a publisher if the destination is a partitioned queue, and reports whether it is.
func (p *publishRun) openPartitioned(ctx context.Context, conn *broker.Conn) (bool, error) {
	name := cmp.Or(p.exchange, p.key)
	found, err := conn.CountPartitions(ctx, name)
	switch denied := errors.Is(err, broker.ErrNoPermission); {
	case err != nil && !denied:
		return false, err
	case !denied && found == 0 && p.partitions > 0: // the publisher would create it
		return false, fmt.Errorf("%w: %q with partitions; check the name, or start its worker first", broker.ErrNotFound, name)
	case found == 0 && p.partitions == 0:
		if denied && p.exchange != "" && partitionRoutingKey.MatchString(p.key) {
			p.errOut.printf("cannot see whether %q has partitions; if it has, %s names one and is no key, so pass --partitions", name, p.key)
		}
		return false, nil
	}
	if p.byKey = p.exchange == ""; p.byKey && p.partitionKey == "" && !p.fromExport {
		return false, usagef("%q is a partitioned queue; pass --partition-key", name)
	}
	err = p.openPublisher(ctx, conn, publisher.Config{Exchange: name, Partitions: cmp.Or(int(p.partitions), found)})
	return err == nil, err
}

// sendFirst sends the first message to an exchange. Only if that is unroutable does it look for
// partitions, since the broker logs a look-up that finds none.
func (p *publishRun) sendFirst(ctx context.Context, conn *broker.Conn, m envelope.Message) (*publisher.Receipt, error) {
	receipt, err := p.sender.Send(ctx, p.key, m)
	if err != nil {
		return nil, err
	}
	limited, cancel := silence.WithTimeout(ctx, conn, p.timeout)
	defer cancel()
	switch err := receipt.Wait(limited); {
	case ctx.Err() != nil || err == nil: // run waits a little longer after an interrupt
		return receipt, nil
	case !errors.Is(err, publisher.ErrUnroutable):
		return receipt, err
	}
	if partitioned, err := p.openPartitioned(limited, conn); !partitioned {
		return receipt, err
	}
	return p.sender.Send(ctx, p.key, m)
}
