// Command ackq operates RabbitMQ queue workers: it shows what failed and why,
// puts it back, reads streams, and runs any program as a worker. See docs/cli.md.
package main

import (
	"context"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"
)

// A process holds the arguments, environment and standard streams of a command.
type process struct {
	args, env      []string
	stdin          io.Reader
	stdout, stderr io.Writer

	stdinIsTerminal, stdoutIsTerminal bool

	forceStop context.Context // ends at the second signal

	netDial func(ctx context.Context, network, addr string) (net.Conn, error) // nil means TCP
}

func main() {
	ctx, forceStop := watchSignals()
	a := newApp(ctx, process{
		args: os.Args[1:], env: os.Environ(), stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, forceStop: forceStop,
		stdinIsTerminal: term.IsTerminal(int(os.Stdin.Fd())), stdoutIsTerminal: term.IsTerminal(int(os.Stdout.Fd())),
	})
	slog.SetDefault(a.logger(slog.LevelWarn)) // for what libraries log by themselves
	os.Exit(int(a.run(ctx)))
}

// watchSignals returns contexts that end at the first and the second signal. The
// third has its usual effect.
func watchSignals() (first, second context.Context) {
	// A closed pipe becomes a failed write. Children would inherit signal.Ignore.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	first, stop := context.WithCancel(context.Background())
	second, forceStop := context.WithCancel(context.Background())
	go func() {
		<-signals
		stop()
		<-signals
		forceStop()
		signal.Stop(signals)
	}()
	return first, second
}
