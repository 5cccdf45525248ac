package field

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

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

// Fits reports whether Readable would leave the headers of d, from a stream, as they are.
func Fits(d *amqp.Delivery, frameMax int) bool {
	if len(d.Headers) >= MaxEntries { // the broker would add the offset
		return false
	}
	room := headerRoom(d, frameMax) - 4
	for name, v := range d.Headers {
		if !addedByBroker([]byte(name)) {
			room -= 1 + len(name) + Size(v)
		}
	}
	return room >= 0
}

// headerRoom returns what the properties of d leave of a frame.
func headerRoom(d *amqp.Delivery, frameMax int) int {
	return frameMax + frameOverhead - FrameSize(&amqp.Publishing{
		MessageId: d.MessageId, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo,
		Type: d.Type, AppId: d.AppId, UserId: d.UserId, Expiration: d.Expiration, Timestamp: d.Timestamp, DeliveryMode: d.DeliveryMode, Priority: d.Priority,
	})
}

// KeepReadable leaves in d the headers and the marker that Readable would. A header
// that could not be converted has as its value an error, whose text follows its name.
func KeepReadable(d *amqp.Delivery, frameMax int) {
	var senderNames, brokerNames []string
	var cause string
	sent, sentBytes, room := 0, 0, headerRoom(d, frameMax)
	for _, name := range slices.Sorted(maps.Keys(d.Headers)) {
		list := &brokerNames
		if !addedByBroker([]byte(name)) {
			list, sent, sentBytes = &senderNames, sent+1, sentBytes+1+len(name)+Size(d.Headers[name])
		}
		if err, failed := d.Headers[name].(error); !failed {
			*list = append(*list, name)
		} else if cause == "" {
			cause = fmt.Sprintf("%.64q %v", name, err)
		}
	}
	switch {
	case cause != "":
	case len(d.Headers) >= MaxEntries:
		cause = fmt.Sprintf("there are more than %d headers", MaxEntries)
	default:
		cause = fmt.Sprintf("they take %d bytes, and a frame has room for %d", sentBytes+4, room)
	}
	room -= min(reservedBytes, room/2)
	kept := amqp.Table{}
	keep(kept, d.Headers, brokerNames, room, reservedEntries/2-1)
	n := keep(kept, d.Headers, senderNames, room, MaxEntries-reservedEntries)
	kept[keyUnreadable] = fmt.Sprintf("%s (%d of %d left out)", cause, sent-n, sent)
	d.Headers = kept
}

// keep is appendEntries for tables. names are sorted.
func keep(to, from amqp.Table, names []string, room, limit int) (kept int) {
	type sized struct {
		name       string
		rank, size int
	}
	all := make([]sized, len(names))
	for i, name := range names {
		all[i] = sized{name, entry{name: []byte(name)}.rank(), 1 + len(name) + Size(from[name])}
	}
	slices.SortStableFunc(all, func(a, b sized) int { return cmp.Or(a.rank-b.rank, a.size-b.size) })
	for _, h := range all {
		if h.size <= room && kept < limit {
			to[h.name], room, kept = from[h.name], room-h.size, kept+1
		}
	}
	return kept
}

// MarkUnreadable makes Unreadable return cause for d, whose headers fit.
func MarkUnreadable(d *amqp.Delivery, cause error) {
	if d.Headers == nil {
		d.Headers = amqp.Table{}
	}
	d.Headers[keyUnreadable] = cause.Error()
}
