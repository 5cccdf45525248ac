// Package permanent recognizes errors that are marked as not worth retrying, by
// any major version of github.com/cenkalti/backoff.
package permanent

import (
	"errors"
	"reflect"
	"strings"

	"github.com/cenkalti/backoff/v4"
)

// Is reports whether err, or an error that it wraps or joins, is marked.
func Is(err error) bool { return Find(err) != nil }

// Find returns the PermanentError in err, or nil. [errors.Unwrap] gives the error that was marked.
func Find(err error) error {
	if marker := (*backoff.PermanentError)(nil); errors.As(err, &marker) {
		return marker
	}
	return findByName(err)
}

// findByName compares the type's name, so that workers need not link other versions.
func findByName(err error) error {
	if t := reflect.TypeOf(err); t != nil && t.Kind() == reflect.Pointer && t.Elem().Name() == "PermanentError" {
		if strings.HasPrefix(t.Elem().PkgPath()+"/", "github.com/cenkalti/backoff/") {
			return err
		}
	}
	switch wrapper := err.(type) { //nolint:errorlint // this is the walk itself
	case interface{ Unwrap() error }:
		return findByName(wrapper.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range wrapper.Unwrap() {
			if marker := findByName(inner); marker != nil {
				return marker
			}
		}
	}
	return nil
}
