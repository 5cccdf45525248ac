package group

import (
	"context"
	"time"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// Observe waits for a group's next plan, without joining it. That takes up to a second, or longer
// if the leader has just died. If no member runs, or none can publish, no partition has an owner.
func Observe(ctx context.Context, s *link.Session, name string, partitions int) (health.Group, error) {
	var heard *plan
	ch, err := s.Channel()
	if err != nil {
		return health.Group{}, err
	}
	defer func() { _ = ch.Close() }()
	queue, deliveries, err := subscribe(ch, name)
	if err == nil {
		err = ch.QueueBind(queue, everyone, exchangeName(name), false, nil)
	}
	if topology.Missing(err) { // the exchange is deleted with the last member
		return heard.describe(partitions), nil
	} else if err != nil {
		return health.Group{}, err
	}
	for limit := time.After(timeout + beat); heard == nil; {
		select {
		case d, open := <-deliveries:
			if !open {
				return health.Group{}, link.CloseError(nil)
			} else if msg, ok := decode(d.Body); ok && msg.Kind == kindPlan && msg.Partitions == partitions {
				heard = msg.Plan
			}
		case <-limit:
			return heard.describe(partitions), nil
		case <-ctx.Done():
			return health.Group{}, ctx.Err()
		}
	}
	return heard.describe(partitions), nil
}
