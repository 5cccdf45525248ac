package main

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/console"
)

const consoleHelp = `Serves a web console for these queues, or with --management-url and no QUEUE for
all of them. A stream's group is STREAM@GROUP. Each change is logged on stderr.

It shows the contents of messages, and can delete them. To listen on any address
but loopback, set ACKQ_CONSOLE_PASSWORD. Operators log in with their name and that.`

func (a *app) consoleCommand() *cobra.Command {
	var (
		access   consoleAccess
		cfg      console.Config
		readOnly bool
	)
	cmd := &cobra.Command{
		Use: "console [QUEUE...]", Short: "Serve a web console for queues, workers and dead letters", Long: consoleHelp,
		Example: "  ackq console payments email\n  ackq console --management-url http://mq:15672 --read-only",
		Args:    someArgs("QUEUE", 0), ValidArgsFunction: cobra.NoFileCompletions,
	}
	f := cmd.Flags()
	f.StringVar(&access.addr, "listen", "127.0.0.1:8080", "the `address` to serve; port 0 picks a free one")
	f.StringSliceVar(&access.hosts, "allow-host", nil, "a host `name` by which browsers reach it, beside localhost and IP addresses")
	f.BoolVar(&readOnly, "read-only", false, "allow no changes")
	f.StringToStringVar(&cfg.DeadLetterQueues, "dead-letter-queue", nil, "`QUEUE=NAME` for a queue whose dead letters are not in QUEUE.dlq")
	management, openStore := a.addManagementFlags(cmd), a.addDatabaseFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if cfg.Management, err = management(); err != nil {
			return err
		} else if cfg.Queues = args; len(args) == 0 && cfg.Management == nil {
			return usagef("name the queues to show, or pass --management-url to show all")
		}
		tls, err := a.tlsConfig()
		if err != nil {
			return err
		}
		access.password = a.getenv("ACKQ_CONSOLE_PASSWORD")
		server, err := a.listenForConsole(access)
		if err != nil {
			return err
		}
		defer server.close()
		switch store, closeStore, err := openStore(cmd.Context()); {
		case err == nil:
			defer closeStore()
			cfg.Outbox = store
		case codeOf(err) == exitUnavailable: // the other pages are needed all the more
			a.errOut.printf("the outbox is not shown until the console is restarted: %v", err)
		default:
			return err
		}
		if !readOnly {
			cfg.Allow = server.access.allow
		}
		if err := a.printURLs(server.url, map[string]string{"url": server.url}); err != nil {
			return err
		}
		return a.runConsole(cmd.Context(), server, a.url, tls, cfg)
	}
	return cmd
}

// printURLs prints the line, or with --json the object.
func (a *app) printURLs(line string, object map[string]string) error {
	if a.json {
		_ = a.out.json(object)
	} else {
		_ = a.out.linef("%s", line)
	}
	return a.out.Flush()
}

// runConsole serves until ctx ends. It waits for a broker that is down, since that is when people need it.
func (a *app) runConsole(ctx context.Context, server *consoleServer, url string, tls *tls.Config, cfg console.Config) error {
	cfg.Logger = a.logger(slog.LevelInfo)
	conn, err := broker.Dialer{Name: "ackq console", TLS: tls, Timeout: a.timeout, Logger: a.logger(slog.LevelWarn)}.Dial(ctx, url)
	if ctx.Err() != nil && err != nil {
		return nil
	} else if err != nil {
		return codedError{err, exitUnavailable}
	}
	defer conn.Close()
	defer context.AfterFunc(a.forceStop, func() { _ = conn.Close() })()
	c, err := console.New(conn, cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	return server.serve(ctx, c)
}

// showConnecting is the page until the first connection is made.
func showConnecting(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Refresh", "1")
	http.Error(w, "The broker is not reachable yet. The console keeps trying to connect, and this page comes back by itself.", http.StatusServiceUnavailable)
}
