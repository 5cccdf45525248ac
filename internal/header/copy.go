package header

import (
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

const (
	maxError     = 2048 // bytes of error text
	maxOriginal  = 1024 // bytes of one dropped value
	maxOriginals = 16   // dropped values
	ellipsis     = "..."

	// QueueRoom is the part of a frame that a copy leaves for the delivery
	// counts that a quorum queue adds.
	QueueRoom = 64
)

// DelayRoom returns the part of a frame that a copy leaves for a trip through the
// delay queue of that name: the broker adds x-death and related headers.
func DelayRoom(delayQueue string) int { return 512 + 5*len(delayQueue) }

// Copy returns d with the history h, ready to publish. Its headers fit a frame of limit bytes. The
// sender's headers are never cut: ackq's are left out instead, the least important first. complete
// reports whether the queue, attempts and origin fit. Without them the copy cannot be retried.
func Copy(d *amqp.Delivery, h History, limit int) (p amqp.Publishing, complete bool) {
	p = amqp.Publishing{
		Body: d.Body, MessageId: d.MessageId, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding,
		CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Type: d.Type, AppId: d.AppId,
		Timestamp: d.Timestamp, Priority: d.Priority, DeliveryMode: d.DeliveryMode,
		Headers: make(amqp.Table, len(d.Headers)+6),
	}
	for k, v := range d.Headers {
		if isSenderHeader(k) {
			p.Headers[k] = v
		}
	}
	room := limit - field.FrameSize(&p) - 4 // an empty table's length is not counted yet
	add := func(key string, v any) bool {
		size := 1 + len(key) + field.Size(v)
		if size > room || len(p.Headers) >= field.MaxEntries-16 { // the broker adds a few
			return false
		}
		p.Headers[key] = v
		room -= size
		return true
	}

	complete = add(keyQueue, h.Queue) && add(keyAttempt, int64(h.Attempts)) &&
		add(keyExchange, h.Exchange) && add(keyRoutingKey, h.RoutingKey)
	if !h.FailedAt.IsZero() {
		add(keyFailedAt, h.FailedAt.UTC().Format(timeLayout))
	}
	if h.Stream != "" && add(keyStream, h.Stream) {
		add(keyOffset, h.Offset)
	}
	if key, ok := d.Headers[keyPartitionKey].(string); ok && key == h.RoutingKey && h.Stream == "" {
		add(keyPartitionKey, key) // without it the key "3" looks like no key in partition 3
	}
	if text := Truncate(h.Error, min(maxError, room-1-len(keyError)-field.Size(""))); text != "" {
		add(keyError, text)
	}
	dropped := originals(d, h.Queue)
	keys := slices.Sorted(maps.Keys(dropped))
	for _, key := range keys[:min(len(keys), maxOriginals)] {
		if v := dropped[key]; len(key) <= field.MaxName && field.Size(v) <= maxOriginal {
			add(key, v)
		}
	}
	return p, complete
}

// originals returns the values that the first copy of d dropped, under their "ackq-original-" names.
func originals(d *amqp.Delivery, queue string) amqp.Table {
	kept, isCopy := amqp.Table{}, hasOrigin(d, queue)
	for k, v := range d.Headers {
		if isCopy && strings.HasPrefix(k, originalPrefix) {
			kept[k] = v
		} else if !isCopy && isBrokerHeader(k) {
			kept[originalPrefix+strings.ToLower(k)] = v
		}
	}
	if d.Expiration != "" {
		kept[keyExpiration] = d.Expiration
	}
	if d.UserId != "" {
		kept[keyUserID] = d.UserId
	}
	return kept
}

// Truncate returns text as valid UTF-8 of at most limit bytes.
func Truncate(text string, limit int) string {
	if limit < len(ellipsis) {
		return ""
	}
	text = strings.ToValidUTF8(text, "\uFFFD")
	if len(text) <= limit {
		return text
	}
	end := limit - len(ellipsis)
	for !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + ellipsis
}
