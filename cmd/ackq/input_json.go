package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
)

const (
	// maxGap bounds the white space between values, which a json.Decoder keeps in memory.
	maxGap = 1 << 20

	// maxReadAhead keeps the decoder's buffer small, so that counting its lines is cheap.
	maxReadAhead = 16 << 10
)

var (
	errGap          = errors.New("the input has more than 1 MiB of white space here; remove it")
	errValueTooLong = errors.New("too long")
)

// splitJSON yields each JSON value, however it is laid out, without its white
// space. In place of an array at the top level it yields the elements.
func splitJSON(r io.Reader, limit int) iter.Seq[item] {
	return func(yield func(item) bool) {
		in := &jsonReader{counter: lineCounter{r: r}, limit: limit}
		in.bounded.r = &in.counter
		in.dec = json.NewDecoder(&in.bounded)
		for {
			it := in.next()
			if errors.Is(it.err, io.EOF) || !yield(it) || it.err != nil {
				return
			}
		}
	}
}

type jsonReader struct {
	counter lineCounter
	bounded limitedReader
	dec     *json.Decoder
	limit   int
	inArray bool
}

// next fails with io.EOF at the end of the input.
func (r *jsonReader) next() item {
	for {
		r.bounded.left, r.bounded.err = maxGap, errGap
		more := r.dec.More()
		var first [1]byte
		_, _ = r.dec.Buffered().Read(first[:])
		if more && (r.inArray || first[0] != '[') {
			return r.value()
		}
		if _, err := r.dec.Token(); err != nil { // a bracket, or the end
			return r.failure(err)
		}
		r.inArray = !r.inArray
	}
}

func (r *jsonReader) value() item {
	r.bounded.left, r.bounded.err = r.limit+1, errValueTooLong
	var raw json.RawMessage
	if err := r.dec.Decode(&raw); err != nil {
		return r.failure(err)
	}
	it := item{line: r.line() - countLines(raw)}
	if len(raw) > r.limit {
		it.err = tooLong("the JSON value", r.limit)
		return it
	}
	var compact bytes.Buffer
	it.err = json.Compact(&compact, raw)
	it.text = compact.Bytes()
	return it
}

// failure reports err at the line where the value that failed starts.
func (r *jsonReader) failure(err error) item {
	line := r.line()
	_, _ = io.Copy(writerFunc(func(rest []byte) {
		value := bytes.TrimLeft(rest, ", \t\r\n")
		line += countLines(rest[:len(rest)-len(value)])
		var syntax *json.SyntaxError
		if !errors.As(err, &syntax) {
			return
		}
		// The offset in a Decoder's error is not an offset into its input, so parse the value again.
		if errors.As(json.Unmarshal(value, new(json.RawMessage)), &syntax) && syntax.Error() == err.Error() && syntax.Offset > 0 {
			if further := countLines(value[:syntax.Offset-1]); further > 0 {
				err = fmt.Errorf("%w, on line %d", err, line+further)
			}
		}
	}), r.dec.Buffered())
	switch {
	case errors.Is(err, errValueTooLong):
		err = tooLong("the JSON value", r.limit)
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF) && r.inArray:
		err = errors.New("the input ends inside a JSON value or array; check that it is complete")
	case errors.As(err, new(*json.SyntaxError)):
		err = fmt.Errorf("it is not JSON: %w", err)
	}
	return item{line: line, err: err}
}

// line returns the line that the decoder has reached.
func (r *jsonReader) line() int {
	line := 1 + r.counter.lines
	_, _ = io.Copy(writerFunc(func(unread []byte) { line -= countLines(unread) }), r.dec.Buffered())
	return line
}

func countLines(text []byte) int { return bytes.Count(text, []byte("\n")) }

// A limitedReader fails with err once it has given left bytes.
type limitedReader struct {
	r    io.Reader
	left int
	err  error
}

func (l *limitedReader) Read(p []byte) (int, error) {
	if l.left <= 0 {
		return 0, l.err
	}
	n, err := l.r.Read(p[:min(len(p), l.left)])
	l.left -= n
	return n, err
}

// A lineCounter counts the line endings that were read through it.
type lineCounter struct {
	r     io.Reader
	lines int
}

func (c *lineCounter) Read(p []byte) (int, error) {
	n, err := c.r.Read(p[:min(len(p), maxReadAhead)])
	c.lines += countLines(p[:n])
	return n, err
}

// A writerFunc looks at a decoder's buffer without copying it.
type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}
