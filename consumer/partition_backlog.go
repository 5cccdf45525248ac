package consumer

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

const (
	// A member counts its partitions every countEvery, or every countEach for each of them if that is longer.
	countEvery, countEach = 2 * time.Second, 100 * time.Millisecond

	// firstCount is how long new partitions have to subscribe before they are counted.
	firstCount = 250 * time.Millisecond
)

// countBacklogs tells the group the backlog of each partition that this member has, until the shutdown.
func (ps *partitions) countBacklogs() {
	closing := ps.c.runner.Closing()
	for {
		owned := ps.list()
		for _, p := range owned {
			backlog, err := link.Lookup(closing, ps.c.conn.Consume, p.countBacklog)
			if topology.AccessRefused(err) { // asking again would only fill the broker's log
				return
			} else if err != nil {
				backlog = -1
			}
			ps.group.SetBacklog(p.number, backlog)
		}
		select {
		case <-time.After(max(ps.c.losses.RoutinePause(countEvery), time.Duration(len(owned))*countEach)):
		case <-ps.gained:
			link.Sleep(closing, firstCount)
		case <-closing.Done():
			return
		}
	}
}

// countBacklog asks only about a partition that is subscribed, and so exists.
func (p *ownedPartition) countBacklog(s *link.Session) (int, error) {
	ch := p.source.status.Load().channel
	if ch == nil {
		return 0, amqp.ErrClosed
	}
	ready, err := topology.Length(s, p.source.queue.Name)
	_, unacked := ch.reader.deliveries()
	return ready + unacked, err
}
