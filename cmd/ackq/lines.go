package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
)

// An inputLine is a line that is not blank, or the failure to read it.
type inputLine struct {
	number int
	text   []byte
	err    error
}

// readLines reads on a goroutine, since a read of stdin cannot be interrupted.
// It closes the channel only at the end of the input.
func readLines(ctx context.Context, r io.Reader) <-chan inputLine {
	lines := make(chan inputLine)
	go func() {
		in := bufio.NewReaderSize(r, 64<<10)
		for number := 1; ; number++ {
			text, err := in.ReadBytes('\n')
			last := errors.Is(err, io.EOF)
			if last {
				err = nil
			}
			if number == 1 {
				if bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")) {
					err = errors.New("the input is UTF-16; convert it to UTF-8")
				}
				text = bytes.TrimPrefix(text, []byte("\xef\xbb\xbf"))
			}
			text = bytes.TrimSuffix(bytes.TrimSuffix(text, []byte("\n")), []byte("\r"))
			if err != nil || len(bytes.Trim(text, " \t\r")) > 0 {
				select {
				case lines <- inputLine{number, text, err}:
				case <-ctx.Done():
					return
				}
			}
			if last || err != nil {
				close(lines)
				return
			}
		}
	}()
	return lines
}
