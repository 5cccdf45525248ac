package dlx

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/header"
)

// ErrUnreadable is matched by the error of a Replay or a Purge that has left
// letters in place because they are [Letter.Unreadable]. It has dealt with the
// others. See [Filter.AllowHeaderLoss].
var ErrUnreadable = errors.New("letters with unreadable headers stay parked")

// unreadable reports whether d lacks some of its sender's headers, and returns
// its error, which then says why.
func unreadable(d *amqp.Delivery, h header.History) (text string, incomplete bool) {
	cause := field.Unreadable(d.Headers)
	switch {
	case cause == nil:
		return h.Error, field.IsPartial(h.Error)
	case h.Error == "":
		return cause.Error(), true
	}
	return fmt.Sprintf("%v; it last failed with: %s", cause, h.Error), true
}

// skippedLetters counts the unreadable letters that a scan has left in place.
type skippedLetters struct {
	count int
	first string
}

// skips reports whether the scan must leave a selected letter alone, and counts it if so.
func (s *scan) skips(d *amqp.Delivery, h header.History) bool {
	text, incomplete := unreadable(d, h)
	if !incomplete || s.readOnly() || s.filter.AllowHeaderLoss {
		return false
	}
	if s.skipped.count++; s.skipped.count == 1 {
		s.skipped.first = fmt.Sprintf("%q: %s", d.MessageId, text)
	}
	return true
}

func (l skippedLetters) err() error {
	if l.count == 0 {
		return nil
	}
	return fmt.Errorf("%w: %d in all, and the first is %s; move them with a client that can read them, or set Filter.AllowHeaderLoss",
		ErrUnreadable, l.count, l.first)
}
