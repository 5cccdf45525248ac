package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/letters"
)

// maxShownBody is where show cuts a body, without --full.
const maxShownBody = 16 << 10

// A showRun is one run of a show command.
type showRun struct {
	*app
	full, bodyOnly bool
	shown          int
}

func (a *app) showCommand() *cobra.Command {
	s := &showRun{app: a}
	cmd := &cobra.Command{
		Use: "show QUEUE", Short: "Show a dead letter in full: the oldest, or as the filters select",
		Example: "  ackq dlq show payments --id order-42\n  ackq dlq show payments --ref 5f3a9c01de --body-only >body.json",
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if s.bodyOnly && (a.json || cmd.Flag("limit").Value.String() != "1") {
				return usagef("--body-only prints one body as it is; leave out --json and --limit")
			}
			return nil
		},
	}
	s.addFlags(cmd)
	return a.letterCommand(cmd, 1, func(ctx context.Context, l *letterRun) error {
		n, err := a.printEach(ctx, l, s.print)
		if err == nil && n == 0 {
			return failf(exitNotFound, "%s", l.emptyReason())
		}
		return err
	})
}

func (s *showRun) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&s.full, "full", false, "do not cut a large body")
	cmd.Flags().BoolVar(&s.bodyOnly, "body-only", false, "print only the body: decoded, whole, and escaped only on a terminal")
}

func (s *showRun) print(out *output, l letters.Letter) error {
	if s.json {
		return out.json(l.Letter)
	}
	return s.printMessage(out, letterRows(l), &l.Message)
}

// printMessage prints the rows that have a value, and then the headers and the body of m.
func (s *showRun) printMessage(out *output, rows [][]string, m *envelope.Message) error {
	body, decoded := letters.Decoded(m)
	if s.bodyOnly {
		if s.stdoutIsTerminal {
			body = []byte(display.Text(strings.TrimSuffix(string(body), "\n")) + "\n")
		}
		_, err := out.Write(body)
		return err
	}
	if s.shown++; s.shown > 1 {
		_ = out.WriteByte('\n')
	}
	rows = slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" || row[1] == "-" })
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		rows = append(rows, []string{"Header", name + ": " + letters.HeaderText(m.Headers[name])})
	}
	size := display.Plural(len(m.Body), "byte")
	if decoded {
		size += ", shown decoded"
	}
	if err := out.table(append(rows, []string{"Body", size})); err != nil || len(body) == 0 {
		return err
	}
	limit := maxShownBody
	if s.full {
		limit = 0
	}
	shown := display.NewBody(body, limit)
	// Indented, so that a body cannot be mistaken for the fields of another letter.
	_, err := out.WriteString("    " + strings.ReplaceAll(strings.TrimSuffix(shown.Text, "\n"), "\n", "\n    ") + "\n")
	if shown.Cut {
		return out.linef("The body is cut. Pass --full to see all of it, or --body-only to save it.")
	}
	return err
}

func letterRows(l letters.Letter) [][]string {
	rows := [][]string{
		{"ID", l.ID}, {"Ref", shortRef(l.Ref)}, {"Queue", l.Queue}, {"Reason", string(l.Reason)}, {"Attempts", strconv.Itoa(l.Attempts)},
		{"Failed", formatTime(l.FailedAt)}, {"Error", l.Error}, {"Cause", letters.CauseOf(l.Letter).ID()},
		{"Exchange", l.Exchange}, {"Routing key", l.RoutingKey},
	}
	rows = append(rows, propertyRows(&l.Message, l.OriginalUserID)...)
	if l.Stream != "" {
		rows = append(rows, []string{"Stream", fmt.Sprintf("%s, offset %d", l.Stream, l.Offset)})
	}
	return rows
}

func propertyRows(m *envelope.Message, userID string) [][]string {
	rows := [][]string{
		{"Content type", m.ContentType}, {"Encoding", m.ContentEncoding}, {"Correlation ID", m.CorrelationID},
		{"Reply to", m.ReplyTo}, {"Type", m.Type}, {"App ID", m.AppID}, {"User ID", userID}, {"Timestamp", formatTime(m.Timestamp)},
	}
	if m.Priority > 0 {
		rows = append(rows, []string{"Priority", strconv.Itoa(int(m.Priority))})
	}
	return rows
}
