package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/ackq/ackq/internal/ops/display"
)

// An output buffers results. It keeps its first error, and Flush returns it.
type output struct{ *bufio.Writer }

func newOutput(ctx context.Context, w io.Writer) *output {
	return &output{bufio.NewWriterSize(contextWriter{ctx, w}, 64<<10)}
}

func (o *output) json(v any) error {
	data, err := json.Marshal(v)
	if err == nil {
		_, err = o.Write(append(escapeJSON(data), '\n'))
	}
	return err
}

func (o *output) linef(format string, args ...any) error {
	_, err := o.WriteString(display.Line(fmt.Sprintf(format, args...)) + "\n")
	return err
}

// row writes one line of a table that is too long to measure first. Cells beyond
// the widths are not padded.
func (o *output) row(widths []int, cells ...string) error {
	for i := range cells {
		if cells[i] = display.Line(cells[i]); i < len(widths) {
			cells[i] += strings.Repeat(" ", max(0, widths[i]-utf8.RuneCountInString(cells[i])))
		}
	}
	_, err := o.WriteString(strings.TrimRight(strings.Join(cells, "  "), " ") + "\n")
	return err
}

func (o *output) table(rows [][]string) error {
	w := tabwriter.NewWriter(o, 0, 0, 2, ' ', 0)
	for _, cells := range rows {
		for i := range cells {
			cells[i] = display.Line(cells[i])
		}
		if _, err := fmt.Fprintln(w, strings.Join(cells, "\t")); err != nil {
			return err
		}
	}
	return w.Flush()
}

// printList prints up to limit items as they come, or says ifEmpty. A limit of 0 is none.
func printList[T any](a *app, items iter.Seq2[T, error], limit int, ifEmpty string, printItem func(T) error) error {
	n := 0
	for item, err := range items {
		if err == nil {
			err = printItem(item)
		}
		if n++; err != nil || n == limit {
			return err
		}
	}
	if n == 0 {
		a.errOut.printf("%s", ifEmpty)
	}
	return nil
}

// A contextWriter stops waiting for a blocked reader, such as a pager, one second after its context ends.
type contextWriter struct {
	ctx context.Context
	w   io.Writer
}

func (w contextWriter) Write(p []byte) (int, error) {
	graceCtx, cancel := withGrace(w.ctx, time.Second)
	defer cancel()
	done, data := make(chan error, 1), bytes.Clone(p)
	go func() {
		_, err := w.w.Write(data)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return 0, err
		}
		return len(p), nil
	case <-graceCtx.Done():
		return 0, graceCtx.Err()
	}
}

// formatTime formats a time for people, with "-" for none.
func formatTime(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}

// jsonTime drops a time that RFC 3339 cannot hold, as a forged header may have.
func jsonTime(t time.Time) *time.Time {
	if t = t.UTC(); t.IsZero() || t.Year() < 0 || t.Year() > 9999 {
		return nil
	}
	return &t
}
