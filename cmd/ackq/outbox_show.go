package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/internal/ops/outbox"
	"github.com/ackq/ackq/transact"
)

func (a *app) outboxShowCommand(with withOutbox) *cobra.Command {
	var seqs outbox.Seqs
	s := &showRun{app: a}
	cmd := &cobra.Command{
		Use: "show SEQ", Short: "Show an undeliverable message in full", Args: seqArgs(&seqs, exactArgs("SEQ")),
		Example: "  ackq outbox show 1042\n  ackq outbox show 1042 --json >1042.json   # all of it, for 'ackq publish --from-export'",
		PreRunE: func(*cobra.Command, []string) error {
			if s.bodyOnly && a.json {
				return usagef("--body-only prints the body as it is; leave out --json")
			}
			return nil
		},
		RunE: with(func(ctx context.Context, o *outbox.Outbox) error {
			for m, err := range o.Undeliverable(ctx, seqs) {
				if err != nil {
					return err
				}
				return s.printUndeliverable(m)
			}
			return notUndeliverable(seqs)
		}),
	}
	s.addFlags(cmd)
	return cmd
}

func (s *showRun) printUndeliverable(m *transact.Undeliverable) error {
	if s.json {
		line, err := outbox.Export(m)
		if err != nil {
			return err
		}
		return s.out.json(line)
	}
	rows := [][]string{
		{"Seq", strconv.FormatInt(m.Seq, 10)}, {"ID", m.ID}, {"Enqueued", formatTime(m.EnqueuedAt)}, {"Attempts", strconv.Itoa(m.Attempts)},
		{"Error", m.Error}, {"Key", m.Key}, {"Exchange", m.Exchange}, {"Routing key", m.RoutingKey},
	}
	if m.Partitions > 0 {
		rows = append(rows, []string{"Partitions", strconv.Itoa(m.Partitions)})
	}
	return s.printMessage(s.out, append(rows, propertyRows(&m.Message, m.UserID)...), &m.Message)
}
