package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/stream"
)

// An offsetsRun is one run of the offsets command.
type offsetsRun struct {
	*app
	group, file, streamURL string
	partitions             []int
	bindingKeys            []string
}

type positionLine struct {
	Group      string `json:"group"`
	Stream     string `json:"stream"`
	Partition  int    `json:"partition"`
	Position   *int64 `json:"position"` // nil if none is stored
	NextOffset *int64 `json:"next_offset"`
}

func (a *app) offsetsCommand() *cobra.Command {
	o := &offsetsRun{app: a}
	show := &cobra.Command{
		Use: "offsets STREAM", Short: "Show or set a group's positions in a stream",
		Example: "  ackq offsets orders --group billing",
		Args:    exactArgs("STREAM"), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args[0], nil) },
	}
	show.AddCommand(&cobra.Command{
		Use: "set STREAM POINT", Short: "Make a stopped group go on from another point",
		Long:    "Make a stopped group go on from POINT:\n" + pointUsage + ".",
		Example: "  ackq offsets set orders 2h --group billing\n  ackq offsets set orders 1042 --group billing --partition 2",
		Args:    exactArgs("STREAM", "POINT"), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			var to point
			if err := to.Set(args[1]); err != nil {
				return codedError{err, exitUsage}
			}
			return o.run(cmd.Context(), args[0], &to.Point)
		},
	})
	f := show.PersistentFlags()
	f.StringVar(&o.group, "group", "", "the readers' `group`; required, unless --file is that of a reader with none")
	f.StringVar(&o.file, "file", "", "the positions are in this offset `file`, not in the broker")
	f.StringVar(&o.streamURL, "stream-url", "", "the broker's stream `URL` (default $ACKQ_STREAM_URL, or --url with port 5552, or 5551 with TLS)")
	f.IntSliceVar(&o.partitions, "partition", nil, "only partition `N` of a super stream (repeatable)")
	f.StringSliceVar(&o.bindingKeys, "binding-keys", nil, bindingKeysUsage+"; needed only with --file")
	return show
}

// run shows the positions, after moving them if to is set.
func (o *offsetsRun) run(ctx context.Context, name string, to *stream.Point) error {
	switch {
	case o.group == "" && o.file == "":
		return usagef("name the readers' group with --group")
	case o.file != "" && o.streamURL != "":
		return usagef("--file and --stream-url name different stores; give one")
	}
	return o.withConn(ctx, func(ctx context.Context, conn *broker.Conn) error {
		partitions, findErr := o.findPartitions(ctx, conn, name, nil)
		if findErr != nil && (o.file != "" || !asksForBindingKeys(findErr)) {
			return findErr
		}
		store, closeStore, err := o.openStore(ctx, to != nil)
		if err != nil {
			return err
		}
		defer closeStore()
		if findErr != nil {
			inspector, _ := store.(stream.Inspector)
			if partitions, err = o.findPartitions(ctx, conn, name, inspector); err != nil {
				return err
			}
		}
		lines, err := o.load(ctx, store, partitions)
		if err == nil && to != nil {
			for _, l := range lines { // so that a mistake can be undone
				o.errOut.printf("before: next offset in %s: %s", l.Stream, offsetText(l.NextOffset))
			}
			if err = o.move(ctx, conn, store, name, *to); err == nil {
				lines, err = o.load(ctx, store, partitions)
			}
		}
		if err != nil {
			return err
		}
		return o.print(lines)
	})
}

func (o *offsetsRun) config(name string) stream.Config {
	return stream.Config{Stream: name, Options: stream.Options{BindingKeys: o.bindingKeys}, Assign: o.partitions}
}

// findPartitions uses a Reader that has no group and no store, and is never started.
func (o *offsetsRun) findPartitions(ctx context.Context, conn *broker.Conn, name string, inspector stream.Inspector) ([]stream.Progress, error) {
	cfg := o.config(name)
	cfg.Inspector = inspector
	r, err := o.openReader(ctx, conn, cfg)
	if err != nil {
		return nil, err
	}
	return r.Progress(), o.closeReader(r)
}

// A move gets one more --timeout for this many partitions.
const partitionsPerTimeout = 4

// move goes through a Reader, which takes the group's locks as any member would.
func (o *offsetsRun) move(ctx context.Context, conn *broker.Conn, store offset.Store, name string, to stream.Point) error {
	// If there is no position yet, From is stored first. So it must be the same point.
	cfg := o.config(name)
	cfg.Group, cfg.Store, cfg.From = o.group, store, to
	r, err := o.openReader(ctx, conn, cfg)
	if err != nil {
		return err
	}
	// Rewind tries again by itself, so the broker's answers do not show progress.
	ctx, cancel := context.WithTimeout(ctx, o.timeout*time.Duration(1+len(r.Progress())/partitionsPerTimeout))
	defer cancel()
	return cmp.Or(r.Rewind(ctx, to), o.closeReader(r))
}

func (o *offsetsRun) load(ctx context.Context, store offset.Store, partitions []stream.Progress) ([]positionLine, error) {
	lines := make([]positionLine, len(partitions))
	for i, p := range partitions {
		lines[i] = positionLine{Group: o.group, Stream: p.Stream, Partition: p.Partition}
		limited, cancel := context.WithTimeout(ctx, o.timeout)
		position, found, err := store.Load(limited, o.group, p.Stream)
		cancel()
		if err != nil {
			return nil, fmt.Errorf("read the position: %w", err)
		} else if next := position + 1; found {
			lines[i].Position, lines[i].NextOffset = &position, &next
		}
	}
	return lines, nil
}

func (o *offsetsRun) print(lines []positionLine) error {
	rows, found := [][]string{{"PARTITION", "STREAM", "POSITION", "NEXT OFFSET"}}, false
	for _, l := range lines {
		found = found || l.Position != nil
		rows = append(rows, []string{strconv.Itoa(l.Partition), l.Stream, offsetText(l.Position), offsetText(l.NextOffset)})
		if o.json {
			_ = o.out.json(l)
		}
	}
	if !found {
		o.errOut.printf("group %q has no stored position here; check --group, and --file if its readers use one", o.group)
	}
	if o.json {
		return o.out.Flush()
	}
	return o.out.table(rows)
}

func offsetText(n *int64) string {
	if n == nil {
		return "none"
	}
	return strconv.FormatInt(*n, 10)
}
