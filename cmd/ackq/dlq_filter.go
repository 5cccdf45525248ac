package main

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/internal/ops/letters"
)

var (
	refForm   = regexp.MustCompile(`^[0-9a-f]{8,32}$`)
	causeForm = regexp.MustCompile(`^[0-9a-f]{12}$`)
)

// filterFlags are the flags that all dlq commands share.
type filterFlags struct {
	filter               letters.Filter // but for its times
	deadQueue            string
	after, before        string
	olderThan, newerThan age
	limit                count
	allQueues, originals bool
}

// filterCommand completes cmd with the filter flags, and makes it call f.
func (a *app) filterCommand(cmd *cobra.Command, limit count, f func(context.Context, *letterRun) error) *cobra.Command {
	s := &filterFlags{limit: limit}
	flags := cmd.Flags()
	flags.StringVar(&s.filter.Cause, "cause", "", "only letters with this cause `ID`, from 'list --group'")
	flags.StringVar(&s.filter.Error, "error", "", "only letters whose error contains this `text`, or has this pattern from 'list --group'")
	flags.StringVar(&s.filter.Reason, "reason", "", "only letters with this `reason`: "+strings.Join(letters.Reasons(), ", "))
	flags.StringArrayVar(&s.filter.Refs, "ref", nil, "only the letter with this `ref`, from 'list' (repeatable)")
	flags.StringArrayVar(&s.filter.IDs, "id", nil, "only letters with this message `ID` (repeatable)")
	flags.StringArrayVar(&s.filter.Types, "type", nil, "only letters with this message `type` (repeatable)")
	flags.StringArrayVar(&s.filter.RoutingKeys, "routing-key", nil, "only letters first published with this `key` (repeatable)")
	flags.StringArrayVar(&s.filter.Headers, "header", nil, "only letters with this header, as `NAME[=VALUE]` (repeatable; all must match)")
	flags.StringVar(&s.filter.Body, "body", "", "only letters whose body contains this `text`")
	flags.Var(&s.olderThan, "older-than", "only letters that failed longer ago, such as 2h or 7d")
	flags.Var(&s.newerThan, "newer-than", "only letters that failed more recently")
	flags.StringVar(&s.after, "after", "", "only letters that failed after this `time`, in RFC 3339")
	flags.StringVar(&s.before, "before", "", "only letters that failed before this `time`, in RFC 3339")
	flags.Var(&s.limit, "limit", "stop after N selected letters; 0 is no limit")
	flags.StringVar(&s.deadQueue, "dead-letter-queue", "", deadQueueUsage)
	flags.BoolVar(&s.originals, "originals", false, "work on the originals of edited letters, in QUEUE.originals.dlq")
	flags.BoolVar(&s.allQueues, "all-queues", false, "also letters of other queues that share the dead-letter queue")
	_ = cmd.RegisterFlagCompletionFunc("reason", cobra.FixedCompletions(letters.Reasons(), cobra.ShellCompDirectiveNoFileComp))

	cmd.Args, cmd.ValidArgsFunction = exactArgs("QUEUE"), cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := cmp.Or(refuseEmptyFlags(cmd, "cause", "ref", "id", "type", "header", "body", "after"), s.check(), s.setTimes()); err != nil {
			return err
		}
		l := &letterRun{
			cfg:       letters.Config{Queue: args[0], DeadLetterQueue: s.deadQueue, AllQueues: s.allQueues},
			selection: letters.Selection{Filter: s.filter, Limit: int(s.limit)}, originals: s.originals, errOut: a.errOut,
			interrupt: cmd.Context(), forceStop: a.forceStop, stopGrace: a.timeout,
		}
		if s.originals {
			l.cfg.DeadLetterQueue = letters.OriginalsQueue(l.cfg.Queue)
		}
		l.selection.AllowHeaderLoss, _ = cmd.Flags().GetBool(headerLossFlag) // false where there is no such flag
		return f(cmd.Context(), l)
	}
	return cmd
}

// refuseEmptyFlags keeps an unset shell variable from turning into no filter.
func refuseEmptyFlags(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		f := cmd.Flags().Lookup(name)
		values := []string{f.Value.String()}
		if repeated, ok := f.Value.(interface{ GetSlice() []string }); ok {
			values = repeated.GetSlice()
		}
		if f.Changed && slices.Contains(values, "") {
			return usagef("--%s is empty; give it a value or leave it out", name)
		}
	}
	return nil
}

func (s *filterFlags) check() error {
	f := &s.filter
	for _, ref := range f.Refs {
		if !refForm.MatchString(ref) {
			return usagef("--ref is %q; use 8 to 32 hex digits in lower case, as 'dlq list' shows them", ref)
		}
	}
	switch {
	case f.Cause != "" && !causeForm.MatchString(f.Cause):
		return usagef("--cause is %q; use the 12 hex digits that 'dlq list --group' shows, or --error for a text", f.Cause)
	case f.Reason != "" && !slices.Contains(letters.Reasons(), f.Reason):
		return usagef("--reason is %q; use one of %s", f.Reason, strings.Join(letters.Reasons(), ", "))
	case slices.ContainsFunc(f.Headers, func(h string) bool { name, _, _ := strings.Cut(h, "="); return !isHeaderName(name) }):
		return usagef("--header takes NAME or NAME=VALUE, with no colon and no spaces around the =")
	case s.originals && s.deadQueue != "":
		return usagef("--originals and --dead-letter-queue each name a queue; leave one out")
	}
	return nil
}

// isHeaderName refuses what is left of "=acme", "tenant = acme" and "tenant: acme".
func isHeaderName(name string) bool {
	return name != "" && name == strings.TrimSpace(name) && !strings.Contains(name, ": ")
}

// setTimes measures ages from the time of this call, so that a second pass selects the same letters.
func (s *filterFlags) setTimes() error {
	after, afterErr := filterTime("after", s.after)
	before, beforeErr := filterTime("before", s.before)
	switch {
	case afterErr != nil || beforeErr != nil:
		return cmp.Or(afterErr, beforeErr)
	case s.newerThan > 0 && s.olderThan >= s.newerThan:
		return usagef("no letter is both older than %v and newer than %v; swap them", &s.olderThan, &s.newerThan)
	case s.after != "" && s.before != "" && !after.Before(before):
		return usagef("no letter failed both after %s and before %s; swap them", s.after, s.before)
	}
	now := time.Now()
	if t := now.Add(-time.Duration(s.newerThan)); s.newerThan > 0 && t.After(after) {
		after = t
	}
	if t := now.Add(-time.Duration(s.olderThan)); s.olderThan > 0 && (s.before == "" || t.Before(before)) {
		before = t
	}
	s.filter.After, s.filter.Before = after, before
	return nil
}

// filterTime returns the zero time only for a flag that is not set.
func filterTime(flag, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	var t instant
	if t.Set(text) != nil || t.IsZero() {
		return time.Time{}, usagef("--%s is %q; use a time with its zone, such as 2026-01-31T09:00:00Z, or an age with --older-than or --newer-than", flag, text)
	}
	return t.Time, nil
}
