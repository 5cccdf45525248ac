package permanent_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/cenkalti/backoff/v4"
	backoff5 "github.com/cenkalti/backoff/v5"

	"github.com/ackq/ackq/internal/permanent"
)

// A PermanentError has the name of the mark, in another package.
type PermanentError struct{ error }

func TestFind(t *testing.T) {
	for _, mark := range []error{backoff.Permanent(io.EOF), backoff5.Permanent(io.EOF)} {
		for _, err := range []error{mark, fmt.Errorf("a: %w", mark), fmt.Errorf("a: %w", errors.Join(io.ErrClosedPipe, mark))} {
			if !permanent.Is(err) || errors.Unwrap(permanent.Find(err)) != io.EOF { //nolint:errorlint // it must be that very error
				t.Errorf("%T in %q was not found", mark, err)
			}
		}
	}
	for _, err := range []error{nil, io.EOF, errors.Join(io.EOF), &PermanentError{io.EOF}, backoff5.RetryAfter(1)} {
		if permanent.Is(err) {
			t.Errorf("%T counts as permanent", err)
		}
	}
}
