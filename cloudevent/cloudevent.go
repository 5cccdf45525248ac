// Package cloudevent sends and receives CloudEvents 1.0, as the official SDK's
// [event.Event], in the binary and structured modes of the AMQP binding.
//
// [Binary] and [Structured] make a message to publish. [JSON] and [Handler] consume
// either mode, and [RouteByType] lets an [envelope.Mux] choose by the event's type.
package cloudevent

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/ackq/ackq/envelope"
)

var (
	// ErrNotEvent is matched by the error for a message that is no CloudEvent at all.
	ErrNotEvent = errors.New("cloudevent: the message is not a CloudEvent")

	// ErrInvalid is matched by the error for an event that breaks the specification,
	// or is in a form that this package does not support, such as a batch.
	ErrInvalid = errors.New("cloudevent: invalid event")
)

// FromMessage returns the event that m holds, in either mode. Its data is unpacked and
// converted as by [envelope.Message.DecodedBody], and may be m.Body itself, so it is
// read-only.
//
// In binary mode the headers may start with "cloudEvents:", "cloudEvents_", "ce-" or
// "ce_", or have no prefix, as from Knative. A structured event may also come as plain
// JSON. The error matches [ErrNotEvent] or [ErrInvalid].
func FromMessage(m envelope.Message) (event.Event, error) {
	ev, err := read(m)
	if err != nil && !errors.Is(err, ErrNotEvent) {
		return event.Event{}, invalid(err)
	}
	return ev, err
}

func read(m envelope.Message) (event.Event, error) {
	if declaresStructured(m.ContentType) {
		return readStructured(m)
	}
	found, err := headerAttributes(m.Headers)
	switch {
	case err != nil:
		return event.Event{}, err
	case found["specversion"] != nil:
		return readBinary(m, found)
	case looksStructured(m):
		return readStructured(m)
	case found["type"] != nil || found["source"] != nil: // to report what it lacks
		return readBinary(m, found)
	}
	return event.Event{}, fmt.Errorf("%w: it has no specversion in its headers or body, and its content type is %.128q; "+
		"have the sender send an event, or use envelope.JSON", ErrNotEvent, m.ContentType)
}

func invalid(cause error) error { return fmt.Errorf("%w: %w", ErrInvalid, cause) }

// validate is ev.Validate with its faults on one line, in a fixed order.
func validate(ev event.Event) error {
	err := ev.Validate()
	var faults event.ValidationError
	if !errors.As(err, &faults) {
		return err
	}
	var texts []string
	for _, name := range slices.Sorted(maps.Keys(faults)) {
		texts = append(texts, fmt.Sprintf("%.128s: %.256s", name, faults[name].Error()))
	}
	return errors.New(strings.Join(texts, "; "))
}

// newMessage checks ev, and returns a message with the properties that both modes set.
func newMessage(ev event.Event) (envelope.Message, error) {
	if err := validate(ev); err != nil {
		return envelope.Message{}, invalid(err)
	}
	if err := checkVersion(ev.SpecVersion()); err != nil {
		return envelope.Message{}, invalid(err)
	}
	return envelope.Message{ID: ev.ID(), Type: ev.Type(), Timestamp: ev.Time()}, nil
}
