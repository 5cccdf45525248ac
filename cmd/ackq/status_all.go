package main

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/queues"
)

// A queueSummary is the JSON of one row of the table. A number that is not known is null.
type queueSummary struct {
	At              time.Time        `json:"at"`
	Queue           string           `json:"queue"`
	Stream          bool             `json:"stream"`
	PartitionCount  int              `json:"partition_count"`
	Paused          bool             `json:"paused"`
	Ready           *int             `json:"ready"`
	Consumers       *int             `json:"consumers"`
	Retrying        *int             `json:"retrying"`
	Scheduled       *int             `json:"scheduled"`
	Suspects        *int             `json:"suspects"`
	DeadLetterQueue string           `json:"dead_letter_queue"`
	DeadLetters     *int             `json:"dead_letters"`
	Workers         int              `json:"workers"`
	Troubles        []queues.Trouble `json:"troubles"`
}

// showAll shows names in one table, or with none all the queues that the management API lists.
func (r *statusRun) showAll(ctx context.Context, names []string, api *check.Config) error {
	cfg := queues.Config{Names: names, Management: api, Log: r.logger(slog.LevelError)} // the command itself says what fails
	switch {
	case len(names) == 0 && api == nil:
		return usagef("status takes QUEUE, or several; to find them all, give the management API's URL with --management-url or ACKQ_MANAGEMENT_URL")
	case r.Partitioned || r.SkipRetries:
		return usagef("--partitioned and --skip-retries are for the details of one QUEUE, not for the table")
	case r.DeadLetterQueue != "" && len(names) != 1:
		return usagef("--dead-letter-queue is for one QUEUE")
	case r.DeadLetterQueue != "":
		cfg.DeadLetterQueues = map[string]string{names[0]: r.DeadLetterQueue}
	}
	if r.watch {
		return r.watchAll(ctx, cfg)
	}
	return r.withConn(ctx, func(ctx context.Context, conn *broker.Conn) error {
		view, err := queues.Read(ctx, conn, cfg, r.timeout)
		if err != nil {
			return err
		} else if len(names) == 0 && len(view.Queues) == 0 && view.ManagementErr != nil {
			return managementFailure(view.ManagementErr)
		}
		r.printView(view)
		if err := r.out.Flush(); err != nil {
			return err
		}
		for _, note := range viewNotes(view) {
			r.errOut.printf("%s", note)
		}
		return firstUnread(view, len(names) > 0)
	})
}

// managementFailure gives the error of package check its exit code.
func managementFailure(err error) error {
	if errors.Is(err, check.ErrUnchecked) {
		return codedError{err, exitUnavailable}
	}
	return codedError{err, exitUsage}
}

// firstUnread returns the error of the first queue that could not be read. One
// that was not named, and has been deleted since it was listed, is no error.
func firstUnread(view queues.View, named bool) error {
	for _, q := range view.Queues {
		if q.Err != nil && (named || !errors.Is(q.Err, broker.ErrNotFound)) {
			return q.Err
		}
	}
	return nil
}

// viewNotes says what a View lacks.
func viewNotes(view queues.View) (notes []string) {
	if view.ManagementErr != nil {
		notes = append(notes, flagNames.Replace(view.ManagementErr.Error()))
	}
	if i := slices.IndexFunc(view.Queues, func(q queues.Queue) bool { return q.WorkersErr != nil }); i >= 0 {
		notes = append(notes, "some workers are unknown: "+view.Queues[i].WorkersErr.Error())
	}
	if view.LeftOut > 0 {
		notes = append(notes, "only the first "+strconv.Itoa(queues.MaxQueues)+" queues are shown, and "+strconv.Itoa(view.LeftOut)+" more exist; name those that you want")
	}
	if len(view.Queues) == 0 && view.ManagementErr == nil {
		notes = append(notes, "the vhost has no queues")
	}
	return notes
}

// printView leaves a write error for the next Flush.
func (r *statusRun) printView(view queues.View) {
	if r.json {
		for _, q := range view.Queues {
			_ = r.out.json(queueSummary{
				view.At.UTC(), q.Name, q.Stream, q.Partitions, q.Paused, q.Ready, q.Consumers, q.Retrying, q.Scheduled, q.Suspects,
				q.DeadLetterQueue, q.Dead, len(q.Workers), append([]queues.Trouble{}, q.Troubles...),
			})
		}
		for _, f := range view.Findings {
			_ = r.out.json(map[string]check.Finding{"finding": f})
		}
		return
	}
	if len(view.Queues) > 0 {
		_ = r.out.table(r.viewRows(view))
	}
	if len(view.Findings) > 0 {
		_ = r.out.linef("")
	}
	if !r.watch {
		r.printFindings(slices.Clone(view.Findings))
	} else if len(view.Findings) > 0 { // they could fill the screen
		_ = r.out.linef("check has %s, which status shows without --watch. The first is %v", display.Plural(len(view.Findings), "finding"), view.Findings[0])
	}
}

func (r *statusRun) viewRows(view queues.View) [][]string {
	rows := [][]string{strings.Fields("QUEUE READY CONSUMERS RETRYING SCHEDULED SUSPECTS DEAD TROUBLE")}
	for _, q := range view.Queues {
		cell := func(n *int) string {
			if n == nil {
				return "-"
			}
			return strconv.Itoa(*n)
		}
		ready, dead := cell(q.Ready), cell(q.Dead)
		if r.watch {
			ready = chart(q.History, func(c queues.Counts) *int { return c.Ready }) + " " + ready
			dead = chart(q.History, func(c queues.Counts) *int { return c.Dead }) + " " + dead
		}
		var labels []string
		for _, t := range q.Troubles {
			labels = append(labels, t.Label)
		}
		if len(labels) == 0 {
			labels = []string{"-"}
		}
		rows = append(rows, []string{q.Name, ready, cell(q.Consumers), cell(q.Retrying), cell(q.Scheduled), cell(q.Suspects), dead, strings.Join(labels, "; ")})
	}
	return rows
}
