package field

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// These do for a message that ackq has converted itself what Readable does for one from the broker.

// NotTheMarker returns the name for a sender's header, which must not be taken for the marker of Unreadable.
func NotTheMarker(name string) string {
	if name == keyUnreadable {
		return name[:len(name)-1] + "_"
	}
	return name
}

// CheckFit reports why amqp091-go could not carry the headers of d in a frame.
func CheckFit(d *amqp.Delivery, frameMax int) error {
	size := FrameSize(&amqp.Publishing{
		Headers: d.Headers, MessageId: d.MessageId, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, CorrelationId: d.CorrelationId,
		ReplyTo: d.ReplyTo, Type: d.Type, AppId: d.AppId, UserId: d.UserId, Expiration: d.Expiration, Timestamp: d.Timestamp,
	})
	switch {
	case len(d.Headers) > MaxEntries:
		return fmt.Errorf("there are more than %d headers", MaxEntries)
	case size-frameOverhead > frameMax:
		return fmt.Errorf("they take %d bytes, and a frame has room for %d", size, frameMax)
	}
	return nil
}

// MarkUnreadable makes Unreadable return cause for d. It keeps the smallest
// headers, as many as leave room for a dead letter's history in any frame.
func MarkUnreadable(d *amqp.Delivery, cause error) {
	size := func(name string) int { return len(name) + Size(d.Headers[name]) }
	names := slices.SortedFunc(maps.Keys(d.Headers), func(a, b string) int { return cmp.Or(size(a)-size(b), strings.Compare(a, b)) })
	kept, room := amqp.Table{keyUnreadable: cause.Error()}, reservedBytes/2
	for _, name := range names {
		if room -= 1 + size(name); room >= 0 {
			kept[name] = d.Headers[name]
		}
	}
	d.Headers = kept
}
