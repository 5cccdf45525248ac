package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"
)

// A series is one figure from each round.
type series []float64

func (s series) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s series) format(verb string) string {
	return fmt.Sprintf(verb+" ("+verb+".."+verb+")", s.median(), slices.Min(s), slices.Max(s))
}

// combine pairs two series round by round, which cancels the machine's drift.
func (s series) combine(t series, f func(a, b float64) float64) (out series) {
	for i := range min(len(s), len(t)) {
		out = append(out, f(s[i], t[i]))
	}
	return out
}

func (s series) dividedBy(t series) series {
	return s.combine(t, func(a, b float64) float64 { return a / b })
}

func (s series) minus(t series) series {
	return s.combine(t, func(a, b float64) float64 { return a - b })
}

// report prints a comparison, unless -clients left one side out.
func report(what string, s series, target string) {
	if len(s) > 0 {
		fmt.Printf("  %s: %s, target %s\n", what, s.format("%.2f"), target)
	}
}

// A usage is what this process has used so far.
type usage struct {
	at     time.Time
	cpu    time.Duration
	allocs uint64
}

func currentUsage() usage {
	var rusage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &rusage))
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	return usage{time.Now(), time.Duration(rusage.Utime.Nano() + rusage.Stime.Nano()), mem.Mallocs}
}

// A result holds a client's figures for each message.
type result struct{ rate, cpu, allocs series }

func (r *result) add(from, to usage, n int) {
	r.rate = append(r.rate, float64(n)/to.at.Sub(from.at).Seconds())
	r.cpu = append(r.cpu, float64((to.cpu-from.cpu).Microseconds())/float64(n))
	r.allocs = append(r.allocs, float64(to.allocs-from.allocs)/float64(n))
}

// A client is one way to move n messages.
type client struct {
	name    string
	divisor int // it moves 1/divisor of the messages, because it is that much slower
	run     func(q *queue, n int) (from, to usage)
}

// compare runs the clients in turn, each round starting with a different one.
func compare(q *queue, all []client, before func(n int)) map[string]*result {
	return compareOn(q, *messages, all, before)
}

// compareOn is compare with another number of messages.
func compareOn(q *queue, messages int, all []client, before func(n int)) map[string]*result {
	results := map[string]*result{}
	for _, c := range all {
		results[c.name] = new(result)
	}
	all = slices.DeleteFunc(slices.Clone(all), func(c client) bool {
		return !slices.ContainsFunc(strings.Split(*clients, ","), func(word string) bool { return strings.Contains(c.name, word) })
	})
	for round := range *rounds {
		for i := range all {
			c := all[(round+i)%len(all)]
			n := max(messages/c.divisor, 1)
			q.purge()
			before(n)
			runtime.GC()
			from, to := c.run(q, n)
			results[c.name].add(from, to, n)
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "  client\tmsg/s\tCPU µs/msg\tallocs/msg")
	for _, c := range all {
		r := results[c.name]
		_, _ = fmt.Fprintf(table, "  %s\t%s\t%s\t%.1f\n", c.name, r.rate.format("%.0f"), r.cpu.format("%.2f"), r.allocs.median())
	}
	check(table.Flush())
	return results
}
