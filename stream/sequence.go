package stream

import (
	"context"
	"errors"
	"fmt"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/publisher"
)

// SendSequence is Send for a message that you number, from 1, so that it is stored once even if
// your program sends it again after a restart. It needs PublisherConfig.Producer. The broker
// confirms and drops a message whose number is not above all that the partition has from that producer.
//
// So give a message the same number and key each time, such as its row or offset in a source.
// Send in the order of the numbers, from one process. They may have gaps. A number below an
// earlier one of this Publisher for that partition fails with [publisher.ErrInvalid], in its Receipt.
// To send several again after a failure, use a new Publisher. One that has failed needs a new number if a later one was stored.
func (p *Publisher) SendSequence(ctx context.Context, sequence int64, key string, m envelope.Message) (*publisher.Receipt, error) {
	switch {
	case p.numbered == nil:
		return nil, fmt.Errorf("%w: SendSequence needs PublisherConfig.Producer", publisher.ErrInvalid)
	case sequence < 1:
		return nil, fmt.Errorf("%w: the sequence number is %d; count from 1", publisher.ErrInvalid, sequence)
	}
	route, err := p.route(key, &m)
	if err != nil {
		return nil, err
	}
	return p.numbered.sendNumbered(ctx, route, &m, sequence)
}

func (cfg *PublisherConfig) checkProducer() error {
	if cfg.Producer != "" && cfg.Transport == nil {
		return errors.New("PublisherConfig.Producer needs a PublisherConfig.Transport, since AMQP cannot deduplicate; see package native")
	}
	return field.CheckName("PublisherConfig.Producer", cfg.Producer)
}
