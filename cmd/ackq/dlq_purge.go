package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/dlx"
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

func (p *purgeRun) run(ctx context.Context, l *letters) (err error) {
	var selectExactly func(context.Context, *letters) (int, error)
	switch {
	case p.exportFile != "":
		selectExactly = p.selectExported
	case p.byID && !p.allMatches:
		selectExactly = p.selectByID
	case p.dryRun || !p.yes:
		selectExactly = selectPresent
	}
	o := outcome{Action: "purge", Queue: l.source, DryRun: p.dryRun}
	var unreadableErr error
	if selectExactly != nil {
		if o.Count, err = selectExactly(ctx, l); err != nil {
			return err
		}
		if o.Count, unreadableErr = l.withoutUnreadable(o.Count); p.dryRun {
			l.warn(unreadableErr)
			return p.report(o, nil)
		} else if o.Count == 0 {
			return p.report(o, unreadableErr)
		}
		if !p.yes {
			if err := p.confirm(ctx, fmt.Sprintf("Delete %s of %q for good?", plural(o.Count, "dead letter"), l.source)); err != nil {
				return err
			}
		}
		l.filter.Limit = o.Count
	}
	o.Count, err = l.apply(ctx, l.Purge)
	return p.report(o, cmp.Or(err, unreadableErr))
}

// selectPresent counts the selected letters. It narrows the filter, so that a letter that
// arrives later is not deleted instead of one of them.
func selectPresent(ctx context.Context, l *letters) (int, error) {
	var latest time.Time
	selects := l.filter.Match
	l.filter.Match = func(letter *dlx.Letter) bool {
		if letter.FailedAt.After(latest) {
			latest = letter.FailedAt
		}
		return selects(letter)
	}
	n, err := l.apply(ctx, l.Count)
	l.filter.Match = func(letter *dlx.Letter) bool { return !letter.FailedAt.After(latest) && selects(letter) }
	return n, err
}

// selectByID narrows the filter to the letters that it selects now. It refuses an ID that different
// messages share: one of them may be a repaired message that failed again.
func (p *purgeRun) selectByID(ctx context.Context, l *letters) (int, error) {
	found, byID, shared := letterSet{}, map[string]digest{}, ""
	n, err := l.each(ctx, func(letter *dlx.Letter) error {
		message, err := digestOf(&dlx.Letter{Message: letter.Message})
		if other, ok := byID[letter.ID]; ok && other != message {
			shared = letter.ID
		}
		byID[letter.ID] = message
		return cmp.Or(err, found.add(letter))
	})
	const advice = "see them with 'dlq show --id ID --limit 0', then choose with --from-export or --before, or pass --all-matches"
	switch {
	case err != nil:
		return 0, err
	case shared != "" && p.dryRun:
		p.errOut.printf("different messages have the ID %q, so purge will refuse; %s", shared, advice)
	case shared != "":
		return 0, fmt.Errorf("different messages have the ID %q, and nothing was deleted; %s", shared, advice)
	}
	l.filter.Match = found.narrow(l.filter.Match)
	return n, nil
}

// selectExported narrows the filter to the letters in the export.
func (p *purgeRun) selectExported(ctx context.Context, l *letters) (int, error) {
	exported, total, err := p.readExport(ctx)
	if err != nil {
		return 0, fmt.Errorf("%w; nothing was deleted", err)
	}
	selects := l.filter.Match
	l.filter.Match = exported.narrow(selects)
	n, err := l.apply(ctx, l.Count)
	l.filter.Match = exported.narrow(selects)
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

func (p *purgeRun) readExport(ctx context.Context) (_ letterSet, total int, _ error) {
	in, done, err := p.openInput(p.exportFile)
	if err != nil {
		return nil, 0, err
	}
	defer done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	set, items := letterSet{}, inBackground(ctx, asText(splitJSON)(in, int(p.maxBytes)))
	for ; ; total++ {
		select {
		case <-ctx.Done():
			return nil, 0, ctx.Err()
		case it, ok := <-items:
			if !ok {
				return set, total, nil
			}
			if err := set.addExported(it); err != nil {
				return nil, 0, fmt.Errorf("line %d: %w", it.line, err)
			}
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
