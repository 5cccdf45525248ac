package check

import (
	"context"
	"fmt"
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

// List returns the names in the vhost of cfg, which AMQP cannot do. It uses only the addresses, the
// login and the HTTPClient of cfg. The login needs the management tag and access to the vhost.
//
// The error wraps [ErrUnchecked] if the API could not be read. Any other error is a mistake in cfg.
func List(ctx context.Context, cfg Config) (Names, error) {
	c, err := newClient(&cfg)
	if err != nil {
		return Names{}, fmt.Errorf("check: %w", err)
	}
	names, err := c.list(ctx)
	if err != nil {
		return Names{}, fmt.Errorf("check: %w: %w", ErrUnchecked, err)
	}
	return names, nil
}

func (c *client) list(ctx context.Context) (names Names, _ error) {
	if _, err := c.findAPI(ctx); err != nil {
		return names, err
	}
	for _, path := range []string{"queues", "exchanges"} {
		var all []struct {
			Name, Type string
			Exclusive  bool
		}
		if err := c.get(ctx, &all, "disable_stats=true&columns=name,type,exclusive", path, c.vhost); err != nil {
			return names, c.explainVhostError(path, notFound(err), err)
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
