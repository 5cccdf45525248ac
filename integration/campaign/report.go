package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"
)

// A result is what one fault did.
type result struct {
	fault      string
	duplicates int
	resumed    time.Duration
	gap        time.Duration // the longest that a partition finished no message, the fault included
}

// A usage is what a process holds.
type usage struct{ goroutines, sockets, heap int }

// exceeds allows for a goroutine that is just ending, and for buffers that have reached their size.
func (u usage) exceeds(before usage) bool {
	return u.goroutines > before.goroutines+4 || u.sockets > before.sockets || u.heap > before.heap+2<<20
}

func (u usage) String() string {
	return fmt.Sprintf("%d goroutines, %d sockets, %.1f MiB", u.goroutines, u.sockets, float64(u.heap)/(1<<20))
}

func (c *campaign) neverSignalled() []*process { return slices.Concat(c.longRunning, c.publishers) }

func (c *campaign) idleUsage() (all []usage, _ error) {
	if err := c.stopAndAwaitEmpty(); err != nil {
		return nil, err
	}
	for _, p := range c.neverSignalled() {
		p.send("usage")
		select {
		case u := <-p.usages:
			all = append(all, u)
		case <-c.ctx.Done():
			return nil, c.ctx.Err()
		}
	}
	return all, nil
}

func (c *campaign) report(before, after []usage) error {
	sums := c.ledger.totals()
	errs := []error{c.ledger.check(sums.confirmed)}
	if sums.refused > sums.confirmed/1000 { // a queue with no leader can nack, but an outage alone is no reason
		errs = append(errs, fmt.Errorf("REFUSED: %d publishes failed", sums.refused))
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "\nfault\ttimes\tduplicates: median\tmost\tslowest to resume\tlongest that a partition stood")
	for _, f := range faults {
		var duplicates []int
		var slowest, gap time.Duration
		for _, r := range c.results {
			if r.fault == f.name {
				duplicates, slowest, gap = append(duplicates, r.duplicates), max(slowest, r.resumed), max(gap, r.gap)
			}
		}
		if slices.Sort(duplicates); len(duplicates) > 0 {
			_, _ = fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%.1fs\t%.1fs\n", f.name, len(duplicates), duplicates[len(duplicates)/2], slices.Max(duplicates), slowest.Seconds(), gap.Seconds())
		}
		if slowest > *resume {
			errs = append(errs, fmt.Errorf("SLOW: after %s, work took %v to resume", f.name, slowest))
		}
	}
	if c.partitioned && len(c.queues) > 0 {
		_, _ = fmt.Fprintln(table, "Beside the queues a partition is mostly idle. To time it, use -workload partitioned.")
	}
	_, _ = fmt.Fprintln(table, "\nprocess\tat the start\tat the end")
	for i, p := range c.neverSignalled()[:len(after)] {
		if _, _ = fmt.Fprintf(table, "%v\t%v\t%v\n", p, before[i], after[i]); after[i].exceeds(before[i]) {
			errs = append(errs, fmt.Errorf("GREW: %v went from %v to %v", p, before[i], after[i]))
		}
	}
	_, _ = fmt.Fprintf(table, "\n%d confirmed and %d refused; %d dead letters; %d duplicates; %d faults\n", sums.confirmed, sums.refused, sums.dead, sums.duplicates, len(c.results))
	return errors.Join(append(errs, table.Flush())...)
}
