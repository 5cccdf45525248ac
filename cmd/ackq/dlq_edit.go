package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/internal/ops/letters"
)

// An editRun is one run of the edit command.
type editRun struct {
	*app
	bodyFile, newType string
	setHeaders        []string
	verbatim          bool
	maxBytes          byteLimit

	edit   letters.Edit
	letter letters.Letter // the selected one
}

type editOutcome struct {
	outcome
	Ref            string `json:"ref"`
	OriginalsQueue string `json:"originals_queue"`
}

func (a *app) editCommand() *cobra.Command {
	e := &editRun{app: a, maxBytes: defaultMaxBytes}
	cmd := &cobra.Command{
		Use: "edit QUEUE", Short: "Correct one dead letter and replay it",
		Long: "Correct one dead letter and replay it, as one step. The filters must select exactly one.\n" +
			"With no flag that names a change, its body opens in $VISUAL or $EDITOR.\n" +
			"The original is kept in QUEUE.originals.dlq; see it with --originals.",
		Example: "  ackq dlq edit payments --id order-42\n  ackq dlq edit payments --ref 5f3a9c01de --body-file body.json --set-header tenant=acme",
		PreRunE: func(cmd *cobra.Command, _ []string) error { return e.readFlags(cmd) },
	}
	f := cmd.Flags()
	f.StringVar(&e.bodyFile, "body-file", "", "take the new body from this `file`; - is stdin")
	f.BoolVar(&e.verbatim, "verbatim", false, "take the new body byte for byte, even if the old one is text")
	f.Var(&e.maxBytes, "max-bytes", "refuse a new body of more than N bytes")
	f.StringVar(&e.newType, "set-type", "", "set the message `type`")
	f.StringArrayVar(&e.setHeaders, "set-header", nil, "set a header, as `NAME=VALUE`; one that exists keeps its type (repeatable)")
	f.StringArrayVar(&e.edit.RemoveHeaders, "remove-header", nil, "remove the header with this `name` (repeatable)")
	addHeaderLossFlag(cmd)
	return a.filterCommand(cmd, 0, e.run)
}

func (e *editRun) readFlags(cmd *cobra.Command) error {
	if err := refuseEmptyFlags(cmd, "body-file", "set-type", "set-header", "remove-header"); err != nil {
		return err
	}
	if e.newType != "" {
		e.edit.Type = &e.newType
	}
	e.edit.SetHeaders = map[string]string{}
	for _, h := range e.setHeaders {
		name, value, ok := strings.Cut(h, "=")
		if !ok || !isHeaderName(name) {
			return usagef("--set-header takes NAME=VALUE, with no colon and no spaces around the =")
		}
		e.edit.SetHeaders[name] = value
	}
	if e.edit.Empty() && e.bodyFile == "" && !e.stdinIsTerminal {
		return usagef("there is no terminal to open an editor on; pass --body-file, --set-type, --set-header or --remove-header")
	}
	return nil
}

// run has no connection while it waits for the new body, so an outage meanwhile does no harm.
func (e *editRun) run(ctx context.Context, l *letterRun) (err error) {
	var saved []byte
	if e.bodyFile != "" { // first, since a pipe may come from another dlq command
		if saved, err = e.readBodyFile(ctx, e.bodyFile); err != nil {
			return fmt.Errorf("%w; nothing was changed", err)
		}
	}
	if err := e.withLetters(ctx, l, e.selectOne); err != nil {
		return err
	}
	switch {
	case e.bodyFile != "":
		return e.replayWithBody(ctx, l, saved)
	case e.edit.Empty():
		return e.replayFromEditor(ctx, l)
	}
	return e.replay(ctx, l)
}

// selectOne narrows the selection to the one letter that it selects now.
func (e *editRun) selectOne(ctx context.Context, l *letterRun) error {
	differ := false
	n, err := l.each(ctx, func(letter letters.Letter) error {
		differ = differ || e.letter.Letter != nil && letter.Ref != e.letter.Ref
		e.letter = letter
		return nil
	})
	switch {
	case err != nil:
		return err
	case n == 0:
		return failf(exitNotFound, "%s", l.emptyReason())
	case differ:
		return fmt.Errorf("the filters select %d letters, and edit takes one; run 'dlq list' with the same filters, and pass one REF as --ref", n)
	case n > 1:
		return fmt.Errorf("the filters select %d letters that differ in nothing, and edit takes one; pass --limit 1", n)
	}
	l.selection.Set = new(letters.Set)
	l.selection.Set.Add(e.letter.Ref)
	_, err = l.withoutUnreadable(n)
	return err
}

// replayWithBody replays the letter with the body in a file that holds saved.
func (e *editRun) replayWithBody(ctx context.Context, l *letterRun, saved []byte) (err error) {
	old, _ := letters.Decoded(&e.letter.Message)
	if e.edit.Body, err = newBody(old, saved, e.verbatim); err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	} else if e.edit.Empty() {
		e.errOut.printf("the body is unchanged, so the letter stays; to send it as it is, use 'dlq replay --ref %s'", shortRef(e.letter.Ref))
		return e.reportEdit(l, 0, nil)
	}
	return e.replay(ctx, l)
}

func (e *editRun) replay(ctx context.Context, l *letterRun) error {
	return e.withLetters(ctx, l, func(ctx context.Context, l *letterRun) error {
		n, err := l.change(ctx, 0, func(ctx context.Context, c letters.Change) (int, error) {
			err := l.queue.Edit(ctx, c, &e.edit)
			if err != nil && !errors.Is(err, letters.ErrStillParked) {
				return 0, err
			}
			return 1, err
		})
		if errors.Is(err, letters.ErrGone) {
			err = codedError{err, exitNotFound}
		}
		return e.reportEdit(l, n, err)
	})
}

// reportEdit prints the result, and returns err.
func (e *editRun) reportEdit(l *letterRun, n int, err error) error {
	originals := letters.OriginalsQueue(l.cfg.Queue)
	if e.json {
		_ = e.out.json(editOutcome{outcome{Action: "edit", Queue: l.cfg.Queue, Count: n, Complete: err == nil}, e.letter.Ref.String(), originals})
	} else if n > 0 {
		_ = e.out.linef("replayed the edited letter to %s; its original is in %s", e.letter.Queue, originals)
	}
	return cmp.Or(err, e.out.Flush())
}
