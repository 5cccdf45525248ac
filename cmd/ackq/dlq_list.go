package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/dlx"
)

// maxErrorCell is how much of an error a table shows.
const maxErrorCell = 200

type letterSummary struct {
	ID         string     `json:"id"`
	Queue      string     `json:"queue"`
	RoutingKey string     `json:"routing_key"`
	Reason     dlx.Reason `json:"reason"`
	Attempts   int        `json:"attempts"`
	Error      string     `json:"error"`
	FailedAt   *time.Time `json:"failed_at"`
	BodyBytes  int        `json:"body_bytes"`
}

func (a *app) listCommand() *cobra.Command {
	var grouped bool
	cmd := &cobra.Command{
		Use: "list QUEUE", Short: "List dead letters, or count them by error",
		Example: "  ackq dlq list payments --group\n  ackq dlq list payments --error timeout --newer-than 2h",
	}
	cmd.Flags().BoolVar(&grouped, "group", false, "group by error, with counts and first and last times")
	return a.letterCommand(cmd, 0, func(ctx context.Context, l *letters) error {
		var g groups
		visit := a.lister()
		if grouped {
			visit = func(letter *dlx.Letter) error { g.add(letter); return nil }
		}
		switch n, err := l.each(ctx, visit); {
		case err != nil:
			_ = a.out.Flush() // the lines so far are still valid
			return err
		case n == 0:
			a.errOut.printf("%s", l.emptyReason())
		case grouped:
			return a.printGroups(&g)
		}
		return nil
	})
}

func (a *app) lister() func(*dlx.Letter) error {
	var widths []int
	return func(l *dlx.Letter) error {
		if a.json {
			return a.out.json(letterSummary{l.ID, l.Queue, l.RoutingKey, l.Reason, l.Attempts, l.Error, jsonTime(l.FailedAt), len(l.Body)})
		}
		if widths == nil { // the first letter sets the column widths
			widths = []int{20, max(len(l.ID)+2, 12), max(len(l.RoutingKey)+2, 12), 8, 8}
			_ = a.out.row(widths, "FAILED", "ID", "ROUTING KEY", "REASON", "ATTEMPTS", "ERROR")
		}
		return a.out.row(widths, formatTime(l.FailedAt), cmp.Or(l.ID, "-"), cmp.Or(l.RoutingKey, "-"), string(l.Reason),
			strconv.Itoa(l.Attempts), truncate(l.Error, maxErrorCell))
	}
}

func (a *app) showCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show QUEUE", Short: "Show a dead letter in full: the oldest, or as the filters select",
		Example: "  ackq dlq show payments --id order-42",
	}
	return a.letterCommand(cmd, 1, func(ctx context.Context, l *letters) error {
		gap := ""
		n, err := l.each(ctx, func(letter *dlx.Letter) error {
			if a.json {
				return a.out.json(letter)
			}
			_, _ = a.out.WriteString(gap)
			gap = "\n"
			return a.printLetter(letter)
		})
		if err == nil && n == 0 {
			return failf(exitNotFound, "%s", l.emptyReason())
		}
		return cmp.Or(err, a.out.Flush())
	})
}

func (a *app) printLetter(l *dlx.Letter) error {
	rows := [][]string{
		{"ID", l.ID}, {"Queue", l.Queue}, {"Reason", string(l.Reason)}, {"Attempts", strconv.Itoa(l.Attempts)},
		{"Failed", formatTime(l.FailedAt)}, {"Error", l.Error}, {"Exchange", l.Exchange}, {"Routing key", l.RoutingKey},
		{"Content type", l.ContentType}, {"Encoding", l.ContentEncoding}, {"Correlation ID", l.CorrelationID},
		{"Reply to", l.ReplyTo}, {"Type", l.Type}, {"App ID", l.AppID}, {"User ID", l.OriginalUserID}, {"Timestamp", formatTime(l.Timestamp)},
	}
	if l.Priority > 0 {
		rows = append(rows, []string{"Priority", strconv.Itoa(int(l.Priority))})
	}
	if l.Stream != "" {
		rows = append(rows, []string{"Stream", fmt.Sprintf("%s, offset %d", l.Stream, l.Offset)})
	}
	rows = slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" || row[1] == "-" })
	for _, name := range slices.Sorted(maps.Keys(l.Headers)) {
		rows = append(rows, []string{"Header", name + ": " + headerText(l.Headers[name])})
	}
	size, shown := plural(len(l.Body), "byte"), l.Body
	if decoded, err := l.DecodedBody(); err == nil && !bytes.Equal(decoded, l.Body) {
		size, shown = size+", shown decoded", decoded
	}
	rows = append(rows, []string{"Body", size})
	if err := a.out.table(rows); err != nil || len(l.Body) == 0 {
		return err
	}
	// Indented, so that a body cannot be mistaken for the fields of another letter.
	body := escapeText(strings.TrimSuffix(string(shown), "\n"))
	_, err := a.out.WriteString("    " + strings.ReplaceAll(body, "\n", "\n    ") + "\n")
	return err
}

// headerText returns a header's value as plain text, or JSON if it has parts.
func headerText(v any) string {
	switch v := v.(type) {
	case nil:
		return ""
	case []byte:
		return string(v)
	case time.Time:
		return formatTime(v)
	case []any, map[string]any:
		if data, err := json.Marshal(v); err == nil && !hasInvalidPart(v) {
			return string(data)
		}
	}
	return fmt.Sprint(v)
}

// hasInvalidPart reports whether a header has parts with text that is not UTF-8, which JSON would alter.
func hasInvalidPart(v any) bool {
	var parts []any
	switch v := v.(type) {
	case []any:
		parts = v
	case map[string]any:
		for name, part := range v {
			parts = append(parts, name, part)
		}
	}
	return slices.ContainsFunc(parts, func(part any) bool {
		text, _ := part.(string)
		return !utf8.ValidString(text) || hasInvalidPart(part)
	})
}
