package cloudevent

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/ackq/ackq/envelope"
)

// Handler returns a handler that passes each message's event to h, which gives the
// verdict. A message that is no valid event is dead-lettered at once, intact, with
// the error of [FromMessage]. In Auto mode that error is returned.
func Handler(h func(ctx context.Context, e *envelope.Envelope, ev event.Event) error) envelope.Handler {
	return func(ctx context.Context, e *envelope.Envelope) error {
		ev, err := FromMessage(e.Message)
		if err != nil {
			return deadLetter(e, err)
		}
		return h(ctx, e, ev)
	}
}

// JSON is [Handler], and also decodes the event's data into a new T with
// [envelope.UnmarshalJSON], whatever its content type. An event whose data does not
// decode, or is missing or null, is dead-lettered.
func JSON[T any](h func(ctx context.Context, e *envelope.Envelope, ev event.Event, data T) error) envelope.Handler {
	return Handler(func(ctx context.Context, e *envelope.Envelope, ev event.Event) error {
		if isNull(bytes.TrimSpace(ev.Data())) {
			return deadLetter(e, fmt.Errorf("cloudevent: the event of type %.128q has no data; use cloudevent.Handler for such events", ev.Type()))
		}
		var data T
		if err := envelope.UnmarshalJSON(ev.Data(), &data); err != nil {
			return deadLetter(e, fmt.Errorf("cloudevent: decode the data, of content type %.128q, as JSON: %w", ev.DataContentType(), err))
		}
		return h(ctx, e, ev, data)
	})
}

// RouteByType is middleware that sets each Envelope's Type to the type of its event,
// for [envelope.Mux.HandleType]. Few other producers set it, unlike [Binary] and
// [Structured].
//
// A message that is no event passes unchanged. An invalid event is dead-lettered.
func RouteByType(next envelope.Handler) envelope.Handler {
	return func(ctx context.Context, e *envelope.Envelope) error {
		if ev, err := FromMessage(e.Message); err == nil {
			e.Type = ev.Type()
		} else if !errors.Is(err, ErrNotEvent) {
			return deadLetter(e, err)
		}
		return next(ctx, e)
	}
}

// deadLetter dead-letters e. If it cannot, as in Auto mode, it returns the cause.
func deadLetter(e *envelope.Envelope, cause error) error {
	if err := e.DeadLetter(cause); err != nil {
		return fmt.Errorf("%w (%w)", cause, err)
	}
	return nil
}
