package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/letters"
)

// replayFromEditor lets the operator change the body, and replays the letter. The letters are not held meanwhile.
func (e *editRun) replayFromEditor(ctx context.Context, l *letterRun) error {
	old, _ := letters.Decoded(&e.letter.Message)
	if !display.LooksLikeText(old) && !e.verbatim {
		return errors.New("the body is not text, and an editor could damage it; save it with 'dlq show --body-only' and pass --body-file, or pass --verbatim")
	}
	// Editors put backups beside the file, so it gets a private directory.
	dir, err := os.MkdirTemp("", "ackq-edit-")
	if err != nil {
		return fmt.Errorf("%w; point TMPDIR at a writable directory, or pass --body-file", err)
	}
	path := filepath.Join(dir, "body.txt")
	if json.Valid(old) || strings.Contains(e.letter.ContentType, "json") {
		path = filepath.Join(dir, "body.json")
	}
	if err := os.WriteFile(path, old, 0o600); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	err = e.runEditor(ctx, path)
	saved, readErr := e.readBodyFile(context.WithoutCancel(ctx), path)
	if err = cmp.Or(err, readErr); err == nil {
		if string(saved) == string(old) {
			e.errOut.printf(`the editor ended with nothing saved; one with a window needs a flag to wait, as in EDITOR="code --wait"`)
		}
		err = e.replayWithBody(ctx, l, saved)
	}
	if _, missing := os.Stat(path); err != nil && missing == nil && (readErr != nil || string(saved) != string(old)) {
		e.errOut.printf("the edited body is kept in %s; pass that as --body-file to try again", path)
		return err
	}
	return cmp.Or(err, os.RemoveAll(dir))
}

func (e *editRun) runEditor(ctx context.Context, path string) error {
	editor, argv := editorCommand(cmp.Or(e.getenv("VISUAL"), e.getenv("EDITOR")))
	cmd := exec.CommandContext(ctx, argv[0], append(argv[1:], path)...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = e.env, e.stdin, e.stdout, e.stderr
	if !e.stdoutIsTerminal { // it is for the result
		cmd.Stdout = e.stderr
	}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, time.Second // it can then restore the terminal
	if err := cmd.Run(); ctx.Err() != nil {
		return fmt.Errorf("%w; nothing was changed", ctx.Err())
	} else if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return failf(exitFailed, "the editor %q failed, and nothing was changed; check $VISUAL and $EDITOR: %w", editor, err)
	}
	return nil
}

// editorCommand returns the editor, and what to run with a file's name after it. A setting may have arguments, as "code --wait" has.
func editorCommand(setting string) (editor string, argv []string) {
	if setting = strings.TrimSpace(setting); runtime.GOOS != "windows" {
		editor = cmp.Or(setting, "vi")
		return editor, []string{"/bin/sh", "-c", editor + ` "$1"`, "sh"}
	}
	editor = cmp.Or(setting, "notepad")
	if _, err := exec.LookPath(editor); err == nil {
		return editor, []string{editor}
	} else if quoted, ok := strings.CutPrefix(editor, `"`); ok {
		program, arguments, _ := strings.Cut(quoted, `"`)
		return editor, append([]string{program}, strings.Fields(arguments)...)
	}
	return editor, strings.Fields(editor)
}
