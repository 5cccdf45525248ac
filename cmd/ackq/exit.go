package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/ops/queues"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

// An exitCode must never change its meaning, because scripts depend on it.
type exitCode int

const (
	exitOK          exitCode = 0
	exitFailed      exitCode = 1
	exitUsage       exitCode = 2
	exitNotFound    exitCode = 3
	exitUnavailable exitCode = 4
	exitInUse       exitCode = 5
	exitDanger      exitCode = 6
	exitUnchecked   exitCode = 7
	exitInterrupted exitCode = 130
)

const exitCodeHelp = `Exit codes: 0 done, 1 failed, 2 wrong usage, 3 not found, 4 broker unavailable,
5 in use by a running reader, 6 check found a danger, 7 check could not read
some part, 130 interrupted.`

// A codedError is one whose exit code is known where it arises.
type codedError struct {
	error
	code exitCode
}

func (e codedError) Unwrap() error { return e.error }

func failf(code exitCode, format string, args ...any) error {
	return codedError{fmt.Errorf(format, args...), code}
}

func usagef(format string, args ...any) error { return failf(exitUsage, format, args...) }

func codeOf(err error) exitCode {
	is := func(targets ...error) bool {
		for _, target := range targets {
			if errors.Is(err, target) {
				return true
			}
		}
		return false
	}
	var coded codedError
	switch {
	case errors.As(err, &coded):
		return coded.code
	case is(broker.ErrNotFound, stream.ErrUnknownPartition, stream.ErrOutOfRange,
		publisher.ErrUnroutable, fs.ErrNotExist):
		return exitNotFound
	case is(stream.ErrStandby, offset.ErrLocked):
		return exitInUse
	case is(context.DeadlineExceeded, broker.ErrUnavailable), queues.Blocked(err):
		return exitUnavailable
	}
	return exitFailed
}

// flagNames replaces the Go names in the library's errors with the command's flags.
var flagNames = strings.NewReplacer(
	"context canceled", "interrupted",
	"context deadline exceeded", "no answer within --timeout",
	", or use Dialer.Credentials", "",
	"set Dialer.Credentials to a function that returns a fresh one", "run it again with a fresh one",
	"Dialer.TLS.RootCAs", "--tls-ca",
	"Config.ManagementURL", "--management-url",
	"Config.URL", "--url",
	"Config.Drain", "--drain",
	"Config.DeadLetterQueue", "--dead-letter-queue",
	"Config.Queue and QueueOptions", "QUEUE",
	"Config.Queue", "QUEUE",
	"Config.Exchange", "--exchange",
	"Config.Group", "--group",
	"Config.Inspector", "--stream-url",
	"read them with a Config.Transport from package native, or ", "",
	"Options.BindingKeys", "--binding-keys",
	"; otherwise use another name, delete the exchange, or bind a plain stream to it with Options.Bindings", "",
	"Config.Partitions", "--partitions",
	"set Partitions to", "pass --partitions",
	"Config.Workers", "--workers",
	"Config.RemoteControl", "--remote-control",
	"set Force", "pass --force",
	"Force is not set", "there is no --force",
	"set KeepDeadLetters, or Force", "pass --force",
	"set Filter.AllowHeaderLoss", "pass --allow-header-loss",
	"a Filter.Limit", "--limit",
	"or stream.End", "or end",
	"move it there, or stop that member first", "stop the group's readers first",
)

func isFileError(err error) bool { return errors.As(err, new(*fs.PathError)) }
