package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/stream"
)

const checkHelp = `Reads the broker's policies, limits and permissions from the management API, says
what would be lost, and prints the commands that mend it. It also finds delayed
messages that have not reached their target. It changes nothing.

A QUEUE need not exist yet. A stream is STREAM or STREAM@GROUP. The vhost, the
workers' user and the default login are those of --url. ACKQ_MANAGEMENT_TOKEN
holds a bearer token, if the API needs one.

It exits with 6 on a danger, with 7 if it could not read some part, and with 4 if
it could not check at all. Warnings alone exit with 0.`

func (a *app) checkCommand() *cobra.Command {
	var (
		cfg        check.Config
		options    broker.QueueOptions
		streams    []string
		partitions count
	)
	cmd := &cobra.Command{
		Use: "check QUEUE...", Short: "Check that policies, limits and permissions lose nothing", Long: checkHelp,
		ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(_ *cobra.Command, args []string) error {
			names := slices.Concat(args, streams)
			switch {
			case len(names) == 0:
				return errors.New("check takes one QUEUE or more, or --stream")
			case slices.Contains(names, ""):
				return errors.New("a name is empty")
			case slices.ContainsFunc(names, isHTTPURL):
				return errHTTPArgument
			case options.Type != "" && options.Type != broker.Quorum && options.Type != broker.Classic:
				return errors.New("--queue-type must be quorum or classic")
			}
			return checkNames(names...)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, name := range args {
				q := check.Queue{Name: name, Options: options}
				if len(streams) == 0 {
					q.Partitions = int(partitions)
				}
				cfg.Queues = append(cfg.Queues, q)
			}
			for _, name := range streams {
				s := check.Stream{Name: name, Options: stream.Options{Partitions: int(partitions)}}
				if at := strings.LastIndex(name, "@"); at >= 0 {
					s.Name, s.Group = name[:at], name[at+1:]
				}
				cfg.Streams = append(cfg.Streams, s)
			}
			return a.check(cmd.Context(), cfg)
		},
	}
	f := cmd.Flags()
	f.StringVar(&cfg.ManagementURL, "management-url", "", managementURLUsage)
	f.StringVar(&cfg.User, "user", "", "the workers' `user`, if --url does not name it")
	f.StringVar((*string)(&options.Type), "queue-type", "", "`quorum` or classic, for a queue that does not exist yet")
	f.StringVar(&options.DeadLetterExchange, "dead-letter-exchange", "", "the workers' dead-letter `exchange`, if not QUEUE.dlx")
	f.StringArrayVar(&streams, "stream", nil, "check this `STREAM[@GROUP]`, which need not exist yet; can be repeated")
	f.Var(&partitions, "partitions", "each --stream, or with none each QUEUE, has N partitions (default as it exists)")
	f.BoolVar(&cfg.NoDeclare, "no-declare", false, "the workers declare nothing")
	f.BoolVar(&cfg.SkipPermissions, "skip-permissions", false, "leave out permissions, which only an administrator can read")
	return cmd
}

func (a *app) check(ctx context.Context, cfg check.Config) error {
	if err := a.completeManagement(&cfg); err != nil {
		return err
	} else if cfg.ManagementURL == "" {
		return usagef("give the management API's URL, such as http://localhost:15672, with --management-url or ACKQ_MANAGEMENT_URL")
	}
	report, err := check.Run(ctx, cfg)
	switch {
	case err == nil || len(report.Findings) > 0:
	case errors.Is(err, check.ErrUnchecked):
		return codedError{err, exitUnavailable}
	default:
		return codedError{err, exitUsage}
	}
	a.printFindings(slices.Clone(report.Findings))
	_ = a.out.Flush() // a write error is kept for later, and must not hide the result of the check

	levels := map[check.Level]int{}
	for _, f := range report.Findings {
		levels[f.Level]++
	}
	summary := fmt.Sprintf("%s and %s for user %q in vhost %q, on RabbitMQ %s",
		display.Plural(levels[check.Danger], "danger"), display.Plural(levels[check.Warning], "warning"), report.User, report.Vhost, report.Version)
	if cfg.SkipPermissions {
		summary += "; permissions were left out"
	}
	if n := levels[check.Unchecked]; n > 0 {
		summary += "; " + display.Plural(n, "part") + " could not be checked"
	}
	switch {
	case errors.Is(err, check.ErrDanger):
		return failf(exitDanger, "%s", summary)
	case err != nil:
		return failf(exitUnchecked, "%s", summary)
	}
	a.errOut.printf("%s", summary)
	return nil
}

// printFindings prints each command once, after the findings that it fixes.
func (a *app) printFindings(findings []check.Finding) {
	for i := range findings {
		if f := &findings[i]; f.Policy == "" { // this advice names Config fields
			f.Problem = checkFlagNames.Replace(f.Problem)
		}
		if a.json {
			_ = a.out.json(findings[i])
		}
	}
	for !a.json && len(findings) > 0 {
		first := findings[0]
		findings = slices.DeleteFunc(findings, func(f check.Finding) bool {
			together := f.Command == first.Command && (f.Level == first.Level || f.Command != "")
			if together {
				_ = a.out.linef("%v", f)
			}
			return together
		})
		if first.Command != "" {
			_ = a.out.linef("    %s", first.Command)
		}
		_ = a.out.linef("")
	}
}

var checkFlagNames = strings.NewReplacer("set Config.SkipPermissions", "pass --skip-permissions", "Config.User", "--user")
