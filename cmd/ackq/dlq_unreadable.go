package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/internal/ops/display"
)

const headerLossFlag = "allow-header-loss"

var errPartialExport = errors.New(`the letter lacks headers that could not be read; remove its "unreadable" field to publish it without them`)

func addHeaderLossFlag(cmd *cobra.Command) {
	cmd.Flags().Bool(headerLossFlag, false, "also take letters with unreadable headers, which are then lost")
}

// withoutUnreadable takes the count of the latest operation, and returns how many of those a replay
// or a purge would take. The error reports the rest.
func (l *letterRun) withoutUnreadable(selected int) (int, error) {
	if l.unreadable == 0 || l.selection.AllowHeaderLoss {
		return selected, nil
	}
	return selected - l.unreadable, fmt.Errorf("%w: %d in all; move them with a client that can read them, or pass --%s",
		dlx.ErrUnreadable, l.unreadable, headerLossFlag)
}

// warn prints err, if there is one, and does not fail.
func (l *letterRun) warn(err error) {
	if err != nil {
		l.errOut.printf("%v", err)
	}
}

// warnIncompleteExport warns if the export lacks unreadable headers.
func (l *letterRun) warnIncompleteExport() {
	if l.unreadable > 0 {
		l.errOut.printf(`the export lacks the unreadable headers of %s, marked "unreadable": true`, display.Plural(l.unreadable, "letter"))
	}
}
