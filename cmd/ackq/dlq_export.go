package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/letters"
)

func (a *app) exportCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use: "export QUEUE", Short: "Write dead letters as JSON lines, and leave them in place",
		Example: "  ackq dlq export payments --output dead.jsonl\n  ackq publish payments --from-export --file dead.jsonl",
	}
	cmd.Flags().StringVarP(&path, "output", "o", "", "write to this new `file` instead of stdout")
	return a.letterCommand(cmd, 0, func(ctx context.Context, l *letterRun) error {
		if path == "" || path == "-" {
			n, err := a.printEach(ctx, l, func(out *output, letter letters.Letter) error { return out.json(letter.Letter) })
			if l.warnIncompleteExport(); err == nil {
				a.errOut.printf("exported %s of %s", display.Plural(n, l.noun()), l.cfg.Queue)
			}
			return err
		}
		n, err := exportFile(ctx, l, path)
		if err != nil {
			return err
		}
		return a.report(l, outcome{Action: "export", Count: n}, nil)
	})
}

// exportFile returns nil only once the lines are on disk, since a purge may follow.
func exportFile(ctx context.Context, l *letterRun, path string) (int, error) {
	info, err := os.Stat(path)
	regular, flags := err != nil || info.Mode().IsRegular(), os.O_WRONLY
	if regular { // an earlier export may be the only copy of its letters
		flags |= os.O_CREATE | os.O_EXCL
	}
	f, err := os.OpenFile(path, flags, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return 0, fmt.Errorf("%s exists; choose another name, or remove it first", path)
	} else if err != nil {
		return 0, err
	}
	out := newOutput(ctx, f)
	n, err := l.each(ctx, func(letter letters.Letter) error { return out.json(letter.Letter) })
	l.warnIncompleteExport()
	if err = cmp.Or(err, out.Flush()); err == nil && regular {
		err = f.Sync()
	}
	if err = cmp.Or(err, f.Close()); err != nil {
		return n, failf(codeOf(err), "the export in %s is incomplete, and the letters are still parked: %w", path, err)
	}
	return n, nil
}
