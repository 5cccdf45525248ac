package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// An app is one run of the program.
type app struct {
	process
	out    *output
	errOut *stderrWriter

	url     string
	tls     struct{ CA, Cert, Key, ServerName string }
	timeout time.Duration
	json    bool

	started bool // the command line was accepted
}

func newApp(ctx context.Context, p process) *app {
	a := &app{process: p, out: newOutput(ctx, p.stdout)}
	a.errOut = newStderrWriter(p.stderr, append([]string{a.getenv("ACKQ_URL"), a.getenv("ACKQ_STREAM_URL"), a.getenv("ACKQ_MANAGEMENT_URL"), a.getenv("ACKQ_DATABASE_URL")}, p.args...))
	return a
}

func (a *app) run(ctx context.Context) exitCode {
	root := a.rootCommand()
	root.SetArgs(append([]string{}, a.args...)) // nil would mean os.Args
	root.SetOut(a.out)
	root.SetErr(a.errOut)
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !a.started {
		text, _, _ := strings.Cut(err.Error(), " in -") // the rest of "-pSECRET"
		err = usagef("%s", text)
	}
	if err = cmp.Or(err, a.out.Flush()); err == nil || isClosedPipe(err) && !errors.As(err, new(codedError)) {
		return exitOK
	}
	code := codeOf(err)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		code = exitInterrupted
	}
	a.errOut.printf("ackq: %s", flagNames.Replace(err.Error()))
	if code == exitUsage {
		a.errOut.printf("See '%s --help'.", cmd.CommandPath())
	}
	return code
}

func (a *app) rootCommand() *cobra.Command {
	root := parentCommand("ackq", "Operate RabbitMQ queue workers",
		a.statusCommand(), a.workersCommand(), a.checkCommand(), a.dlqCommand(),
		a.pauseCommand(), a.resumeCommand(), a.retryCommand(), a.outboxCommand(), a.scheduledCommand(), a.retireCommand(),
		a.publishCommand(), a.tailCommand(), a.offsetsCommand(), a.workCommand(), a.consoleCommand(), a.devCommand())
	root.Long = root.Short + ".\n\n" + exitCodeHelp
	root.SilenceErrors, root.SilenceUsage = true, true
	if info, ok := debug.ReadBuildInfo(); ok {
		root.Version = info.Main.Version
	}
	// The environment is read later, so that --help cannot show it as a default.
	f := root.PersistentFlags()
	f.StringVar(&a.url, "url", "", "the broker's `URL` (default $ACKQ_URL, or "+defaultURL+")")
	f.DurationVar(&a.timeout, "timeout", 10*time.Second, "how long to wait for a broker or a database that is down, silent or blocked")
	f.BoolVar(&a.json, "json", false, "print one JSON object on each line")
	f.StringVar(&a.tls.CA, "tls-ca", "", "trust the certificates in this PEM `file` (default $ACKQ_TLS_CA)")
	f.StringVar(&a.tls.Cert, "tls-cert", "", "the client certificate's PEM `file` (default $ACKQ_TLS_CERT)")
	f.StringVar(&a.tls.Key, "tls-key", "", "the client key's PEM `file` (default $ACKQ_TLS_KEY)")
	f.StringVar(&a.tls.ServerName, "tls-server-name", "", "the `name` in the broker's certificate (default $ACKQ_TLS_SERVER_NAME)")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if a.timeout <= 0 {
			return errors.New("--timeout must be positive, such as 30s")
		}
		a.started = true
		// An unset shell variable must not turn into another broker, or into no filter.
		for _, name := range []string{
			"url", "stream-url", "management-url", "user", "dead-letter-queue", "dead-letter-exchange", "error", "reason",
			"file", "output", "exchange", "group", "before", "split", "from-export", "database",
		} {
			if f := cmd.Flags().Lookup(name); f != nil && f.Changed && f.Value.String() == "" {
				return usagef("--%s is empty; give it a value or leave it out", name)
			}
		}
		a.url = cmp.Or(a.url, a.getenv("ACKQ_URL"), defaultURL)
		return nil
	}
	return root
}

// parentCommand returns a command that only has subcommands. By default, cobra would let a
// mistyped subcommand succeed.
func parentCommand(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, SuggestionsMinimumDistance: 2,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			} else if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("unknown command %q; did you mean %q?", args[0], near[0])
			}
			return fmt.Errorf("unknown command %q", args[0])
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(commands...)
	return cmd
}

// exactArgs accepts exactly these arguments.
func exactArgs(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) != len(names):
			return fmt.Errorf("%s takes %s, and got %d", cmd.Name(), cmp.Or(strings.Join(names, " "), "no arguments"), len(args))
		case slices.Contains(args, ""):
			return fmt.Errorf("%s is empty", names[slices.Index(args, "")])
		}
		return checkNames(args...)
	}
}

// someArgs accepts at least that many arguments of one kind.
func someArgs(name string, least int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("%s takes one %s or more", cmd.Name(), name)
		case slices.Contains(args, ""):
			return fmt.Errorf("%s is empty", name)
		case name == "QUEUE" && slices.ContainsFunc(args, isHTTPURL):
			return errHTTPArgument
		}
		return checkNames(args...)
	}
}

// checkNames refuses a URL, so that its password is not sent to a broker as a queue name. It
// also refuses invalid UTF-8, for which the broker closes the connection.
func checkNames(args ...string) error {
	for _, arg := range args {
		switch {
		case strings.HasPrefix(arg, "amqp://") || strings.HasPrefix(arg, "amqps://"):
			return errors.New("an argument is a URL; pass that with --url or ACKQ_URL")
		case isDatabaseURL(arg):
			return errors.New("an argument is a database's URL; pass that with --database or ACKQ_DATABASE_URL")
		case !utf8.ValidString(arg):
			return fmt.Errorf("%q is not UTF-8, as a name must be", arg)
		}
	}
	return nil
}

func (a *app) getenv(name string) string {
	for _, entry := range a.env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

func (a *app) logger(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(a.errOut, &slog.HandlerOptions{Level: level}))
}
