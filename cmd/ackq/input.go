package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// defaultMaxBytes is the largest message that RabbitMQ 3.13 takes by default. RabbitMQ 4 takes 16 MiB.
	defaultMaxBytes = 128 << 20
	largestMaxBytes = 1 << 30

	partSize = 64 << 10
)

// An item is the part of the input for one message, or the failure to read it.
type item struct {
	line int // where it starts
	text []byte
	err  error
}

// A splitter cuts input into items of at most limit bytes. An item with an error is the last.
type splitter func(r io.Reader, limit int) iter.Seq[item]

func tooLong(what string, limit int) error {
	return fmt.Errorf("%s has more than %d bytes; raise --max-bytes if the broker takes larger messages", what, limit)
}

// openInput returns the named file, or stdin for "" and "-".
func (a *app) openInput(path string) (_ io.Reader, done func(), _ error) {
	if path == "" || path == "-" {
		return a.stdin, func() {}, nil
	}
	f, err := os.Open(path)
	return f, func() { _ = f.Close() }, err
}

// asText makes split read UTF-8 with no byte-order mark, also from UTF-16 that has one.
func asText(split splitter) splitter {
	return func(r io.Reader, limit int) iter.Seq[item] {
		return func(yield func(item) bool) {
			in := bufio.NewReader(r)
			var text io.Reader = in
			// BOMOverride waits for three bytes, which would delay a first line of one character.
			first, err := in.Peek(1)
			if err != nil {
				if !errors.Is(err, io.EOF) {
					yield(item{line: 1, err: err})
				}
				return
			}
			if first[0] >= 0xEF {
				text = transform.NewReader(in, unicode.BOMOverride(transform.Nop))
				first, _ = in.Peek(2)
			}
			utf16 := string(first) == "\xFF\xFE" || string(first) == "\xFE\xFF"
			for it := range split(text, limit) {
				if utf16 && it.err == nil && bytes.Contains(it.text, []byte("\uFFFD")) {
					it.err = errors.New("the input is UTF-16, and is damaged here or has U+FFFD; convert it to UTF-8")
				}
				if !yield(it) || it.err != nil {
					return
				}
			}
		}
	}
}

// splitLines yields each line that is not blank, without its ending.
func splitLines(r io.Reader, limit int) iter.Seq[item] {
	return func(yield func(item) bool) {
		in := bufio.NewReaderSize(r, partSize)
		for line, last := 1, false; !last; line++ {
			text, err := readLine(in, limit)
			if last = err != nil; errors.Is(err, io.EOF) {
				err = nil
			}
			if (err != nil || len(bytes.Trim(text, " \t\r")) > 0) && !yield(item{line, text, err}) {
				return
			}
		}
	}
}

// readLine keeps a long line in parts until it ends, so that refusing one takes no more memory than the limit.
func readLine(in *bufio.Reader, limit int) ([]byte, error) {
	var parts [][]byte
	for size := 0; ; {
		part, err := in.ReadSlice('\n')
		if size += len(part); size-len("\r\n") > limit {
			return nil, tooLong("the line", limit)
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			parts = append(parts, bytes.Clone(part))
			continue
		}
		text := bytes.TrimSuffix(bytes.TrimSuffix(bytes.Join(append(parts, part), nil), []byte("\n")), []byte("\r"))
		if len(text) > limit {
			return nil, tooLong("the line", limit)
		}
		return text, err
	}
}

// splitNone yields all of the input, byte for byte, unless it is empty. Like readLine, it keeps it in parts until it ends.
func splitNone(r io.Reader, limit int) iter.Seq[item] {
	return func(yield func(item) bool) {
		var parts [][]byte
		for size := 0; ; {
			part := make([]byte, partSize)
			n, err := io.ReadFull(r, part)
			parts, size = append(parts, part[:n]), size+n
			switch {
			case size > limit:
				yield(item{line: 1, err: tooLong("the input", limit)})
			case err == nil:
				continue
			case !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
				yield(item{line: 1, err: err})
			case size > 0:
				yield(item{line: 1, text: bytes.Join(parts, nil)})
			}
			return
		}
	}
}

// inBackground reads on a goroutine, since a read of stdin cannot be interrupted.
// It closes the channel only at the end of the input.
func inBackground(ctx context.Context, items iter.Seq[item]) <-chan item {
	c := make(chan item)
	go func() {
		for it := range items {
			select {
			case c <- it:
			case <-ctx.Done():
				return
			}
		}
		close(c)
	}()
	return c
}
