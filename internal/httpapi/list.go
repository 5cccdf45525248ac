package httpapi

import (
	"context"
	"slices"

	"github.com/ackq/ackq/internal/topology"
)

// Names are the names in one vhost, each list in order.
type Names struct {
	// Queues has the classic and the quorum queues, except the exclusive ones.
	Queues []string

	// Streams has the streams, with each partition of a super stream under its own name.
	Streams []string

	// Exchanges has every exchange, also the broker's own.
	Exchanges []string
}

// List returns the names in the vhost, which AMQP cannot do. The login needs the management tag and access to the vhost.
func (c *Client) List(ctx context.Context) (names Names, _ error) {
	if _, err := c.FindAPI(ctx); err != nil {
		return names, err
	}
	for _, path := range []string{"queues", "exchanges"} {
		var all []struct {
			Name, Type string
			Exclusive  bool
		}
		if err := c.Get(ctx, &all, "disable_stats=true&columns=name,type,exclusive", path, c.Vhost); err != nil {
			return names, c.ExplainVhostError(path, NotFound(err), err)
		}
		for _, one := range all {
			switch {
			case path == "exchanges":
				names.Exchanges = append(names.Exchanges, one.Name)
			case one.Type == topology.Stream:
				names.Streams = append(names.Streams, one.Name)
			case !one.Exclusive:
				names.Queues = append(names.Queues, one.Name)
			}
		}
	}
	slices.Sort(names.Queues)
	slices.Sort(names.Streams)
	slices.Sort(names.Exchanges)
	return names, nil
}
