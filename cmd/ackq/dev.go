package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/console"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/ops/queues"
)

const anyFreePort = "127.0.0.1:0"

// A devRun is one run of the dev command.
type devRun struct {
	*app
	addr, consoleAddr string
	demo              bool
}

func (a *app) devCommand() *cobra.Command {
	r := &devRun{app: a}
	cmd := &cobra.Command{
		Use: "dev", Short: "Run a throwaway broker and its console on loopback ports, and print their URLs",
		Args: exactArgs(), ValidArgsFunction: cobra.NoFileCompletions,
	}
	f := cmd.Flags()
	f.StringVar(&r.addr, "listen", "127.0.0.1:5672", "a loopback `address`; port 0 picks a free one")
	f.StringVar(&r.consoleAddr, "console", "127.0.0.1:15680", "the console's `address`; if the default is taken, a free port is used")
	f.BoolVar(&r.demo, "demo", false, "also run workers, with traffic and failures to look at")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		b, err := ackqtest.Listen(r.addr)
		if err != nil && r.demo && !f.Changed("listen") { // the demo needs no fixed port
			b, err = ackqtest.Listen(anyFreePort)
		}
		if err != nil {
			return fmt.Errorf("cannot listen; choose another address with --listen: %w", err)
		}
		defer b.Close()
		server, err := r.listenForDev(f.Changed("console"))
		if err != nil {
			return err
		}
		defer server.close()
		return r.serve(cmd.Context(), b, server)
	}
	return cmd
}

func (r *devRun) listenForDev(chosen bool) (*consoleServer, error) {
	if chosen {
		return r.listenForConsole(consoleAccess{addr: r.consoleAddr, password: r.getenv("ACKQ_CONSOLE_PASSWORD")})
	} else if server, err := r.listenForConsole(consoleAccess{addr: r.consoleAddr}); err == nil {
		return server, nil
	}
	return r.listenForConsole(consoleAccess{addr: anyFreePort})
}

func (r *devRun) serve(ctx context.Context, b *ackqtest.Broker, server *consoleServer) error {
	url := withoutPassword(b.URL) // its login is every client's default
	if err := r.printURLs(url, map[string]string{"url": url, "console": server.url}); err != nil {
		return err
	}
	r.errOut.printf("the console is at %s", server.url)
	r.errOut.printf("this broker keeps everything in memory, and has RabbitMQ's default login; Ctrl-C ends it")
	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error {
		return r.runConsole(ctx, server, b.URL, nil, console.Config{Service: embeddedQueues{b}, Allow: server.access.allow})
	})
	if r.demo {
		parts.Go(func() error { return runDemo(ctx, b.URL) })
	}
	return parts.Wait()
}

// embeddedQueues gives the console every queue of a broker that has no management API.
type embeddedQueues struct{ broker *ackqtest.Broker }

func (e embeddedQueues) Queues() []string { return queues.WorkQueues(e.broker.Names()) }

func (embeddedQueues) Statuses() []health.Status { return nil }
