package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/letters"
)

// A purgeRun is one run of the purge command.
type purgeRun struct {
	*app
	dryRun, yes, allMatches bool
	exportFile              string
	maxBytes                byteLimit
	byID                    bool
}

func (a *app) purgeCommand() *cobra.Command {
	p := &purgeRun{app: a, maxBytes: defaultMaxBytes}
	cmd := &cobra.Command{
		Use: "purge QUEUE", Short: "Delete dead letters for good",
		Example: "  ackq dlq purge payments --older-than 30d\n  ackq dlq purge payments --from-export dead.jsonl",
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			p.byID = cmd.Flags().Changed("id")
			if !p.dryRun && !p.yes && (!a.stdinIsTerminal || p.exportFile == "-") {
				return usagef("purge deletes letters for good, and there is no terminal to ask on; pass --yes, or --dry-run to count them")
			}
			return nil
		},
	}
	f := cmd.Flags()
	f.BoolVar(&p.dryRun, "dry-run", false, "only count what would be deleted")
	f.BoolVarP(&p.yes, "yes", "y", false, "do not ask first")
	f.StringVar(&p.exportFile, "from-export", "", "only the very letters in this unedited export `file`; - is stdin")
	f.BoolVar(&p.allMatches, "all-matches", false, "let an --id delete several different messages")
	f.Var(&p.maxBytes, "max-bytes", "refuse an export in which a letter has more than N bytes")
	addHeaderLossFlag(cmd)
	return a.letterCommand(cmd, 0, p.run)
}

func (p *purgeRun) run(ctx context.Context, l *letterRun) (err error) {
	var pick func(context.Context) (int, error)
	switch {
	case p.exportFile != "":
		pick = func(ctx context.Context) (int, error) { return p.pickExported(ctx, l) }
	case p.byID && !p.allMatches:
		pick = func(ctx context.Context) (int, error) { return p.pickByID(ctx, l) }
	case p.dryRun || !p.yes:
		pick = l.pick
	}
	o := outcome{Action: "purge", DryRun: p.dryRun}
	var unreadableErr error
	if pick != nil {
		if o.Count, err = pick(ctx); err != nil {
			return err
		}
		if o.Count, unreadableErr = l.withoutUnreadable(o.Count); p.dryRun {
			l.warn(unreadableErr)
			return p.report(l, o, nil)
		} else if o.Count == 0 {
			return p.report(l, o, unreadableErr)
		}
		if !p.yes {
			if err := p.confirm(ctx, fmt.Sprintf("Delete %s of %q for good?", display.Plural(o.Count, l.noun()), l.cfg.Queue)); err != nil {
				return err
			}
		}
	}
	picked := o.Count
	if o.Count, err = l.change(ctx, 0, l.queue.Delete); err == nil && o.Count < picked {
		p.errOut.printf("someone else has replayed or deleted %d of the %d meanwhile", picked-o.Count, picked)
	}
	return p.report(l, o, cmp.Or(err, unreadableErr))
}

// pickByID narrows the selection to the letters that it selects now. It refuses an ID that different
// messages share: one of them may be a repaired message that failed again.
func (p *purgeRun) pickByID(ctx context.Context, l *letterRun) (int, error) {
	found, byID, shared := new(letters.Set), map[string]letters.Ref{}, ""
	n, err := l.each(ctx, func(letter letters.Letter) error {
		message := letters.RefOf(&dlx.Letter{Message: letter.Message})
		if other, ok := byID[letter.ID]; ok && other != message {
			shared = letter.ID
		}
		byID[letter.ID] = message
		found.Add(letter.Ref)
		return nil
	})
	const advice = "see them with 'dlq show --id ID --limit 0', then choose with --ref, or pass --all-matches"
	switch {
	case err != nil:
		return 0, err
	case shared != "" && p.dryRun:
		p.errOut.printf("different messages have the ID %q, so purge will refuse; %s", shared, advice)
	case shared != "":
		return 0, fmt.Errorf("different messages have the ID %q, and nothing was deleted; %s", shared, advice)
	}
	l.selection.Set = found
	return n, nil
}

// pickExported narrows the selection to the letters in the export.
func (p *purgeRun) pickExported(ctx context.Context, l *letterRun) (_ int, err error) {
	if l.selection.Set, err = p.readExport(ctx); err != nil {
		return 0, fmt.Errorf("%w; nothing was deleted", err)
	}
	total := l.selection.Set.Len()
	n, err := l.pick(ctx)
	const advice = "they are gone, other flags leave them out, or the export was edited; use it as 'dlq export' wrote it"
	switch {
	case err != nil || n == total:
	case n == 0:
		err = failf(exitNotFound, "no letter in the export was found, and nothing was deleted: %s", advice)
	default:
		p.errOut.printf("%d of the %d letters in the export were not found: %s", total-n, total, advice)
	}
	return n, err
}

func (p *purgeRun) readExport(ctx context.Context) (*letters.Set, error) {
	in, done, err := p.openInput(p.exportFile)
	if err != nil {
		return nil, err
	}
	defer done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	set, items := new(letters.Set), inBackground(ctx, asText(splitJSON)(in, int(p.maxBytes)))
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case it, ok := <-items:
			if !ok {
				return set, nil
			}
			var letter dlx.Letter
			if it.err == nil {
				letter, it.err = readExported(it.text)
			}
			if it.err != nil {
				return nil, fmt.Errorf("line %d: %w", it.line, it.err)
			}
			set.Add(letters.RefOf(&letter))
		}
	}
}

func (a *app) confirm(ctx context.Context, question string) error {
	_, _ = fmt.Fprint(a.errOut, question, " [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return fmt.Errorf("%w; nothing was deleted", ctx.Err())
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("the answer was not yes; nothing was deleted")
		}
		return nil
	}
}
