package main

import (
	"bytes"
	"context"
	"errors"
	"math"

	"github.com/ackq/ackq/internal/ops/display"
)

// readBodyFile returns the bytes of a file, or of stdin for "-".
func (e *editRun) readBodyFile(ctx context.Context, path string) ([]byte, error) {
	in, done, err := e.openInput(path)
	if err != nil {
		return nil, err
	}
	defer done()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case it := <-inBackground(ctx, splitNone(in, int(e.maxBytes))):
		return it.text, it.err
	}
}

// newBody returns the body that a file with the bytes saved stands for, or nil if that is the old one.
func newBody(old, saved []byte, verbatim bool) ([]byte, error) {
	body := append([]byte{}, saved...) // not nil, even if it is empty
	if !verbatim && !bytes.Equal(old, saved) && display.LooksLikeText(old) {
		for it := range asText(splitNone)(bytes.NewReader(saved), math.MaxInt) {
			if body = it.text; it.err != nil {
				return nil, it.err
			}
		}
		if !display.IsText(body) {
			return nil, errors.New("the old body is text, and the new one is not UTF-8 text; save it as UTF-8, or pass --verbatim")
		}
		body = withFormOf(old, body)
	}
	switch {
	case bytes.Equal(old, body):
		return nil, nil
	case !verbatim && len(bytes.Trim(body, "\uFEFF\r\n")) == 0: // as after a failed command in a pipe
		return nil, errors.New("the new body is empty; pass --verbatim if it should be")
	}
	return body, nil
}

// withFormOf undoes what editors do by themselves. It gives text the byte-order mark, the line ends and the final newline of old.
func withFormOf(old, text []byte) []byte {
	bom, lf, crlf := []byte("\uFEFF"), []byte("\n"), []byte("\r\n")
	switch ends := bytes.Count(old, crlf); {
	case ends == 0:
		text = bytes.ReplaceAll(text, crlf, lf)
	case ends == bytes.Count(old, lf):
		text = bytes.ReplaceAll(bytes.ReplaceAll(text, crlf, lf), lf, crlf)
	}
	if text = bytes.TrimPrefix(text, bom); bytes.HasPrefix(old, bom) {
		text = append(bom, text...)
	}
	return append(bytes.TrimRight(text, "\r\n"), old[len(bytes.TrimRight(old, "\r\n")):]...)
}
