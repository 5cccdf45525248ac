package main

import (
	"fmt"
	"time"

	"github.com/ackq/ackq/integration/campaign/roles"
	"github.com/ackq/ackq/integration/campaign/work"
)

// measured returns the processes whose usage is compared. Only the publisher is sure to run throughout.
func (c *campaign) measured() []*process { return append([]*process{c.publisher}, c.replicas...) }

func (c *campaign) usage() (map[*process]work.Usage, error) {
	all := map[*process]work.Usage{}
	for _, p := range c.measured() {
		p.usage.Store(nil)
		p.send(roles.ReportUsage)
		if err := c.until(p.String()+" reports its usage", time.Minute, func() bool { return p.usage.Load() != nil }); err != nil {
			return nil, err
		}
		all[p] = *p.usage.Load()
	}
	return all, nil
}

// grew allows for the work that moves between replicas, and for buffers that have reached their size.
func grew(role string, before, after work.Usage) bool {
	buffers := 8 << 20
	if role == roles.Service {
		buffers += 32 << 20 // a stream's reader keeps those that a backlog has needed
	}
	return after.Goroutines > before.Goroutines+30 || after.Sockets > before.Sockets+2 || after.Heap > before.Heap+buffers
}

func formatUsage(u work.Usage) string {
	return fmt.Sprintf("%d goroutines, %d sockets, %.1f MiB", u.Goroutines, u.Sockets, float64(u.Heap)/(1<<20))
}
