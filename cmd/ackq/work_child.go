package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/retry"
)

const (
	exitDeadLetter = 65   // EX_DATAERR of sysexits.h
	maxStderrTail  = 1024 // bytes of a command's stderr
)

// A worker runs a command for each message.
type worker struct {
	*app
	argv, env []string
	log       *slog.Logger

	running  context.Context // ends when the drain begins
	stop     context.CancelCauseFunc
	stdoutMu sync.Mutex // for stdout
}

func (w *worker) handle(ctx context.Context, e *envelope.Envelope) error {
	cmd := exec.CommandContext(ctx, w.argv[0], w.argv[1:]...)
	cmd.Env, cmd.Stdin, cmd.WaitDelay = slices.Concat(w.env, messageEnv(e)), bytes.NewReader(e.Body), time.Second
	setProcessGroup(cmd)
	var tail []byte
	err := runRelayed(cmd, w.writeStdout, func(p []byte) error {
		if tail = append(tail, p...); len(tail) > maxStderrTail {
			tail = slices.Delete(tail, 0, len(tail)-maxStderrTail)
		}
		_, err := w.errOut.Write(p)
		return err
	})

	var cause error
	switch state := cmd.ProcessState; {
	case err != nil && ctx.Err() == nil:
		// The message did not cause this, and every other message would fail in the same way.
		w.stop(fmt.Errorf("stopped, and the message is back in the queue: %w", err))
		return e.Requeue()
	case err == nil && state.Success():
		return e.Ack()
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		cause = errors.New("killed after --handler-timeout")
	case ctx.Err() != nil: // the drain timed out or the connection was lost; the message returns to the queue anyway
		return ctx.Err()
	case !state.Exited() && w.running.Err() != nil: // a service manager signals every process
		return e.Requeue()
	default:
		cause = errors.New(state.String())
	}
	if text := strings.TrimSpace(strings.ToValidUTF8(string(tail), "\uFFFD")); text != "" {
		cause = fmt.Errorf("%w: %s", cause, w.errOut.redact.Replace(text))
	}
	cause = fmt.Errorf("%s: %w", filepath.Base(w.argv[0]), cause)
	w.log.Warn("the command failed", "id", e.ID, "attempt", e.Attempt, "error", display.Truncate(cause.Error(), maxErrorCell))
	if cmd.ProcessState.ExitCode() == exitDeadLetter {
		return retry.Permanent(cause)
	}
	return cause
}

// writeStdout passes a command's output on: as it is to a file or a pipe, and
// escaped to a terminal, since it may well repeat the message.
func (w *worker) writeStdout(p []byte) error {
	w.stdoutMu.Lock()
	defer w.stdoutMu.Unlock()
	if w.stdoutIsTerminal {
		p = []byte(display.Text(string(p)))
	}
	_, err := w.stdout.Write(p)
	return err
}

// runRelayed runs cmd and passes its output to two functions. It fails if cmd does not start
// or one of those fails; how cmd ended is in its ProcessState.
func runRelayed(cmd *exec.Cmd, stdout, stderr func([]byte) error) (err error) {
	for to, write := range map[*io.Writer]func([]byte) error{&cmd.Stdout: stdout, &cmd.Stderr: stderr} {
		r, pipeErr := newRelay(write)
		if pipeErr != nil {
			return pipeErr
		}
		defer func() { err = cmp.Or(err, r.finish()) }()
		*to = r.in
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		return err
	}
	return nil
}
