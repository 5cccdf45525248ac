package main

import (
	"bufio"
	"cmp"
	"context"
	"io"

	"github.com/ackq/ackq/internal/ops/letters"
)

// printEach calls visit for each selected letter, and prints its output only once the letters are back
// in their queue. Otherwise a pager that blocks stdout would keep other operators waiting.
func (a *app) printEach(ctx context.Context, l *letterRun, visit func(*output, letters.Letter) error) (int, error) {
	later := &laterWriter{out: a.out, spool: new(letters.Spool)}
	out := &output{bufio.NewWriter(later)}
	n, err := l.each(ctx, func(letter letters.Letter) error { return visit(out, letter) })
	return n, cmp.Or(err, out.Flush(), later.release(), a.out.Flush()) // after an error, the lines so far are still valid
}

// A laterWriter keeps what is written to it until release. If it has no temporary file for that, it writes through.
type laterWriter struct {
	out   io.Writer
	spool *letters.Spool // nil once it is released
}

func (w *laterWriter) Write(p []byte) (int, error) {
	if w.spool != nil {
		if n, err := w.spool.Write(p); err == nil {
			return n, nil
		} else if err := w.release(); err != nil {
			return 0, err
		}
	}
	return w.out.Write(p)
}

func (w *laterWriter) release() error {
	if w.spool == nil {
		return nil
	}
	_, err := io.Copy(w.out, io.NewSectionReader(w.spool, 0, w.spool.Size()))
	w.spool.Close()
	w.spool = nil
	return err
}
