package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/internal/ops/queues"
)

const (
	chartWidth  = 15
	clearScreen = "\x1b[H\x1b[J"
)

// watchAll prints each new View until ctx ends. Once it has started, it waits through any outage of the broker.
func (r *statusRun) watchAll(ctx context.Context, cfg queues.Config) error {
	conn, err := r.dial(ctx, broker.Dialer{Logger: r.logger(slog.LevelWarn)})
	if err != nil {
		return err
	}
	defer conn.Close()
	monitor := queues.NewMonitor(conn, cfg)
	monitor.View() // so that the first reading is already one for somebody who looks
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running.Go(func() { monitor.Run(ctx) })

	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	var shown time.Time
	var notes []string
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		}
		view := monitor.View()
		if view.At.Equal(shown) {
			continue
		} else if err := view.ManagementErr; err != nil && shown.IsZero() && (len(view.Queues) == 0 || !errors.Is(err, check.ErrUnchecked)) {
			return managementFailure(err)
		}
		if shown = view.At; r.printFrame(view) != nil {
			return r.out.Flush()
		}
		if now := viewNotes(view); r.clears() || !slices.Equal(now, notes) {
			for _, note := range now {
				r.errOut.printf("%s", note)
			}
			notes = now
		}
	}
}

// clears reports whether each table takes the place of the last.
func (r *statusRun) clears() bool {
	return r.stdoutIsTerminal && !r.json && r.getenv("TERM") != "dumb"
}

func (r *statusRun) printFrame(view queues.View) error {
	if r.clears() {
		_, _ = r.out.WriteString(clearScreen)
	}
	if !r.json {
		_ = r.out.linef("%s", formatTime(view.At))
	}
	if r.printView(view); !r.json {
		_ = r.out.linef("")
	}
	return r.out.Flush()
}

// chart draws a count in the last samples, from zero to its highest. A count that is not known is a space.
func chart(history []queues.Sample, count func(queues.Counts) *int) string {
	bars := []rune("▁▂▃▄▅▆▇█")
	history = history[max(len(history)-chartWidth, 0):]
	highest := 1
	for _, s := range history {
		if n := count(s.Counts); n != nil {
			highest = max(highest, *n)
		}
	}
	line := slices.Repeat([]rune{' '}, chartWidth)
	for i, s := range history {
		if n := count(s.Counts); n != nil {
			line[chartWidth-len(history)+i] = bars[(*n*(len(bars)-1)+highest-1)/highest] // rounded up, so that only zero is the lowest
		}
	}
	return string(line)
}
