package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/ackq/ackq/integration/campaign/work"
)

// A result is what one step did.
type result struct {
	step step
	duplicates
	resumed time.Duration
	stood   time.Duration // the longest that a unit handled nothing, the faults included
}

// report prints the figures, and returns everything that is wrong.
func (c *campaign) report(before, after map[*process]work.Usage) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	longestSilent, stalls := c.progress.result()
	errs := []error{c.checkLedger(), stalls, c.heldWork(), c.reportFaults(table), c.reportLanes(table), c.reportUsage(table, before, after)}
	count := 0
	for _, r := range c.results {
		count += len(r.step)
	}
	sum := c.ledger.totalsOf(work.Lanes...)
	_, _ = fmt.Fprintf(table, "\n%d confirmed; %d duplicates; %d faults in %d steps; %d replays; the longest unexplained pause was %.1fs\n",
		sum.confirmed, sum.duplicates, count, len(c.results), c.operator.replays.Load(), longestSilent.Seconds())
	if late := c.ledger.lateness(); len(late) > 0 {
		_, _ = fmt.Fprintf(table, "delayed messages were late by a median of %.1fs, and at most %.1fs\n", late[len(late)/2].Seconds(), late[len(late)-1].Seconds())
	}
	for _, h := range c.held {
		_, _ = fmt.Fprintf(table, "the broker held %d messages of %s until its leader was moved\n", h.unacked, h.queue)
	}
	return errors.Join(append(errs, table.Flush())...)
}

// checkLedger checks nothing after an abort, since messages were still on their way.
func (c *campaign) checkLedger() error {
	if c.ctx.Err() != nil {
		return errors.New("the run was cut short, so its ledger is not checked")
	}
	return c.ledger.check()
}

func (c *campaign) reportFaults(table io.Writer) (err error) {
	_, _ = fmt.Fprintln(table, "\nfault\ttimes\talone\tqueue duplicates: median\tmost\tstream: median\tmost\tresumed in: median\tmost\tstood for at most")
	for _, f := range faults {
		times := 0
		for _, r := range c.results {
			times += len(slices.DeleteFunc(slices.Clone(r.step), func(p planned) bool { return p.name != f.name }))
		}
		if times > 0 {
			_, _ = fmt.Fprintf(table, "%s\t%d\t%s\n", f.name, times, c.summary(func(s step) bool { return len(s) == 1 && s[0].name == f.name }))
		}
	}
	_, _ = fmt.Fprintf(table, "steps of several\t\t%s\n", c.summary(func(s step) bool { return len(s) > 1 }))
	for _, r := range c.results {
		if r.resumed > *resume {
			err = errors.Join(err, fmt.Errorf("SLOW: after %v, work took %v to resume", r.step, r.resumed))
		}
	}
	return err
}

func (c *campaign) summary(wanted func(step) bool) string {
	var queues, stream []int
	var resumed []float64
	var stood time.Duration
	for _, r := range c.results {
		if wanted(r.step) {
			queues, stream = append(queues, r.queues), append(stream, r.stream)
			resumed, stood = append(resumed, r.resumed.Seconds()), max(stood, r.stood)
		}
	}
	n := len(resumed)
	if n == 0 {
		return "0\t\t\t\t\t\t\t"
	}
	slices.Sort(queues)
	slices.Sort(stream)
	slices.Sort(resumed)
	return fmt.Sprintf("%d\t%d\t%d\t%d\t%d\t%.1fs\t%.1fs\t%.1fs", n, queues[n/2], queues[n-1], stream[n/2], stream[n-1], resumed[n/2], resumed[n-1], stood.Seconds())
}

func (c *campaign) reportLanes(table io.Writer) (err error) {
	_, _ = fmt.Fprintln(table, "\nlane\tconfirmed\trefused\tdead letters\tduplicates")
	for _, lane := range work.Lanes {
		sum := c.ledger.totalsOf(lane)
		_, _ = fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\n", lane, sum.confirmed, sum.refused, sum.dead, sum.duplicates)
		if sum.refused > 10+sum.confirmed/100 { // a queue with no leader can nack, but an outage alone is no reason
			err = errors.Join(err, fmt.Errorf("REFUSED: %d publishes to %s failed", sum.refused, lane))
		}
	}
	return err
}

func (c *campaign) reportUsage(table io.Writer, before, after map[*process]work.Usage) (err error) {
	_, _ = fmt.Fprintln(table, "\nprocess\tat the start\tat the end")
	for _, p := range c.measured() {
		if usage, ok := after[p]; ok && before != nil {
			if _, _ = fmt.Fprintf(table, "%v\t%s\t%s\n", p, formatUsage(before[p]), formatUsage(usage)); grew(p.role, before[p], usage) {
				err = errors.Join(err, fmt.Errorf("GREW: %v went from %s to %s", p, formatUsage(before[p]), formatUsage(usage)))
			}
		}
	}
	return err
}
