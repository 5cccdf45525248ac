package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/stream"
)

const (
	pointUsage       = "first, end, an offset, a time such as 2026-01-31T09:00:00Z, or an age such as 90m"
	bindingKeysUsage = "the `keys` of a super stream with named partitions, such as eu,us"
)

func (a *app) tailCommand() *cobra.Command {
	from := point{stream.End()}
	var limit count
	var partitions []int
	var bindingKeys []string
	var streamURL string
	cmd := &cobra.Command{
		Use: "tail STREAM", Short: "Print the messages of a stream or super stream, and follow it",
		Example: "  ackq tail orders --from 15m\n  ackq tail orders --from first --limit 10 --json",
		Args:    exactArgs("STREAM"), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg := stream.Config{Stream: args[0], From: from.Point, Assign: partitions, Options: stream.Options{BindingKeys: bindingKeys}}
			err := a.withConn(cmd.Context(), func(ctx context.Context, conn *broker.Conn) error {
				if addr := cmp.Or(streamURL, a.getenv("ACKQ_STREAM_URL")); addr != "" {
					switch inspector, err := a.dialStreams(ctx, addr); {
					case err == nil:
						defer inspector.Close() //nolint:errcheck // nothing is stored
						cfg.Inspector = inspector
					case streamURL != "":
						return err
					default: // the variable may be meant for other commands
						a.errOut.printf("going on without ACKQ_STREAM_URL: %v", err)
					}
				}
				return a.tail(ctx, conn, cfg, int(limit))
			})
			if cmd.Context().Err() != nil { // an interrupt is the normal end of tail
				return nil
			}
			return err
		},
	}
	cmd.Flags().Var(&from, "from", "where to start: "+pointUsage)
	cmd.Flags().Var(&limit, "limit", "stop after N messages; 0 is no limit")
	cmd.Flags().IntSliceVar(&partitions, "partition", nil, "read only partition `N` of a super stream (repeatable)")
	cmd.Flags().StringSliceVar(&bindingKeys, "binding-keys", nil, bindingKeysUsage)
	cmd.Flags().StringVar(&streamURL, "stream-url", "", "the broker's stream `URL`, to find named partitions and compressed batches (default $ACKQ_STREAM_URL)")
	return cmd
}

func (a *app) tail(ctx context.Context, conn *broker.Conn, cfg stream.Config, limit int) error {
	r, err := a.openReader(ctx, conn, cfg)
	if err != nil {
		return err
	}
	defer a.closeReader(r) //nolint:errcheck // it has no positions to store
	a.errOut.printf("following %s from %v", cfg.Stream, cfg.From)
	var widths []int
	for n := 0; ; {
		e, err := r.Next(ctx) // a batch would widen the window, however large the messages
		if err != nil {
			return err
		}
		if widths == nil && !a.json {
			widths = []int{max(len(e.Stream), 6), 8, max(len(e.RoutingKey)+2, 8)}
			_ = a.out.row(widths, "STREAM", "OFFSET", "KEY", "BODY")
		}
		if err := a.printEntry(widths, e); err != nil {
			return err
		}
		if n++; n == limit {
			return nil
		}
		if r.Status().Waiting == 0 {
			if err := a.out.Flush(); err != nil {
				return err
			}
		}
	}
}

func (a *app) printEntry(widths []int, e *envelope.Envelope) error {
	if a.json { // an export line, so that publish can read it
		return a.out.json(dlx.Letter{Message: e.Message, Stream: e.Stream, Offset: e.Offset, Exchange: e.Exchange, RoutingKey: e.RoutingKey})
	}
	return a.out.row(widths, e.Stream, strconv.FormatInt(e.Offset, 10), cmp.Or(e.RoutingKey, "-"), string(e.Body))
}

// openReader returns a Reader that declares no stream and dead-letters nothing.
func (a *app) openReader(ctx context.Context, conn *broker.Conn, cfg stream.Config) (*stream.Reader, error) {
	cfg.NoDeclare, cfg.Acking = true, acking.Auto
	r, err := whileAnswered(ctx, conn, a.timeout, func(ctx context.Context) (*stream.Reader, error) { return stream.New(ctx, conn, cfg) })
	if err != nil && strings.Contains(err.Error(), "x-stream-offset") {
		if n, _ := whileAnswered(ctx, conn, a.timeout, func(ctx context.Context) (int, error) { return conn.CountPartitions(ctx, cfg.Stream) }); n > 0 {
			return nil, fmt.Errorf("%q is a partitioned queue, not a super stream; see 'ackq status', 'ackq work --partitions %d' and 'ackq dlq'", cfg.Stream, n)
		}
		return nil, fmt.Errorf("%q is a queue, not a stream; see 'ackq status' and 'ackq dlq' for queues", cfg.Stream)
	}
	return r, err
}

func asksForBindingKeys(err error) bool {
	return err != nil && strings.Contains(err.Error(), "Options.BindingKeys")
}

func (a *app) closeReader(r *stream.Reader) error {
	ctx, cancel := context.WithTimeout(a.forceStop, a.timeout)
	defer cancel()
	return r.Close(ctx)
}
