package amqp10

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

var errNoBody = errors.New("it has no body section")

// A decoder converts one message.
type decoder struct {
	Rules
	to      *amqp.Delivery
	failed  bool // the message is malformed
	leftOut bool // a header has an error as its value
	room    int  // how many more items the lists and maps in headers may have

	hasDurable, hasPriority, hasRoutingKey bool
}

// Decode fills d from a message that was read from stream. d.Body may be a part of stored.
// If it cannot be converted whole, d has what could be, and [field.Unreadable] says why.
func (r Rules) Decode(d *amqp.Delivery, stream string, stored []byte) {
	*d = amqp.Delivery{RoutingKey: stream}
	c := decoder{Rules: r, to: d, room: r.FrameMax}
	if err := c.sections(stored); err != nil {
		*d = amqp.Delivery{RoutingKey: stream, Body: stored, DeliveryMode: amqp.Persistent}
		field.MarkUnreadable(d, err)
	} else {
		c.checkSizes()
	}
}

func (c *decoder) sections(stored []byte) error {
	var body bodySections
	for s := (scanner{rest: stored}); len(s.rest) > 0; {
		at := len(stored) - len(s.rest)
		switch number, content := s.section(); number {
		case sectionHeader:
			c.header(content)
		case sectionAnnotations:
			c.annotations(content)
		case sectionProperties:
			c.properties(content)
		case sectionApplicationProperties:
			c.applicationProperties(content)
		case sectionData, sectionSequence, sectionValue:
			c.failed = c.failed || number == sectionData && content.kind() != codeBinary
			body.add(number, content.data, at, len(stored)-len(s.rest))
		}
		if s.failed || c.failed {
			return errMalformed
		}
	}
	switch {
	case body.count == 0 && c.JoinsData:
		return errNoBody
	case !body.encoded && (body.count == 1 || c.JoinsData):
		c.to.Body = body.data
	case c.JoinsData:
		c.to.Body, c.to.Type = slices.Clip(stored[body.from:]), encodedType
	default:
		c.to.Body, c.to.Type = slices.Clip(stored[body.from:body.to]), encodedType
		if rewritten, ok := c.rewriteBody(c.to.Body); ok {
			c.to.Body = rewritten
		}
	}
	return nil
}

// bodySections collects the sections of a body.
type bodySections struct {
	count    int
	encoded  bool   // one is not a data section
	data     []byte // their contents, joined
	from, to int    // where they are in the message
}

func (b *bodySections) add(number int, data []byte, from, to int) {
	if b.count == 0 {
		b.data, b.from = data, from
	} else {
		b.data = append(b.data, data...) // the first has no spare capacity, so it is copied
	}
	b.count, b.to, b.encoded = b.count+1, to, b.encoded || number != sectionData
}

func (c *decoder) header(section value) {
	s := section.items(codeList)
	for i := 0; s.more() && i <= fieldTTL; i++ {
		switch v := s.next(); {
		case v.code == codeNull:
		case i == fieldDurable:
			var durable bool
			durable, c.hasDurable = v.bool()
			if c.to.DeliveryMode = amqp.Transient; durable {
				c.to.DeliveryMode = amqp.Persistent
			}
		case i == fieldPriority:
			c.to.Priority, c.hasPriority = uint8(v.uint()), true
		default:
			c.to.Expiration = strconv.FormatUint(v.uint(), 10)
		}
	}
	c.failed = c.failed || s.failed
}

func (c *decoder) properties(section value) {
	d, s := c.to, section.items(codeList)
	for i := 0; s.more() && i <= fieldGroupID; i++ {
		v := s.next()
		if v.code == codeNull {
			continue
		}
		switch i {
		case fieldMessageID:
			d.MessageId = c.id(v, "x-message-id")
		case fieldCorrelationID:
			d.CorrelationId = c.id(v, "x-correlation-id")
		case fieldUserID:
			if len(v.data) <= field.MaxName && isText(v.data) {
				d.UserId = v.text()
			}
		case fieldReplyTo:
			d.ReplyTo = c.replyTo(shortString(v))
		case fieldContentType:
			d.ContentType = v.text()
		case fieldContentEncoding:
			d.ContentEncoding = v.text()
		case fieldCreationTime:
			d.Timestamp = timeOf(v)
		case fieldGroupID:
			d.AppId = shortString(v)
		}
	}
	c.failed = c.failed || s.failed
}

// id returns an ID as text. One that has no short text form goes into a header.
func (c *decoder) id(v value, header string) string {
	switch {
	case v.code == codeUUID:
		return uuid.UUID(v.data).URN()
	case v.isUlong():
		return strconv.FormatUint(v.uint(), 10)
	case v.kind() == codeBinary:
		c.setHeader(header, v.data)
	case len(v.data) > field.MaxName:
		c.setHeader(header, v.text())
	default:
		return v.text()
	}
	return ""
}

func (c *decoder) replyTo(address string) string {
	queue, ok := strings.CutPrefix(address, queuePrefix)
	if !ok || !c.QueueAddress {
		return address
	}
	// The broker drops one that is not a valid segment of a path.
	if strings.ContainsFunc(queue, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune("\"#/<>?[\\]^`{|}", r) }) {
		return ""
	}
	queue, _ = url.PathUnescape(queue)
	return queue
}

func shortString(v value) string {
	if v.kind() != codeString || len(v.data) > field.MaxName {
		return ""
	}
	return string(v.data)
}

func timeOf(v value) time.Time { return time.Unix(int64(v.uint())/1000, 0) }

func isText(b []byte) bool { return utf8.Valid(b) && bytes.IndexByte(b, 0) < 0 }

// checkSizes removes what would not fit into a dead letter.
func (c *decoder) checkSizes() {
	d := c.to
	var tooLong error
	for _, text := range [...]*string{&d.ContentType, &d.ContentEncoding, &d.Type, &d.Expiration, &d.Exchange, &d.RoutingKey} {
		if len(*text) > field.MaxName {
			*text, tooLong = "", fmt.Errorf("the property %.32q... is over %d bytes long", *text, field.MaxName)
		}
	}
	if c.leftOut || len(d.Headers) > 0 && !field.Fits(d, c.FrameMax) {
		field.KeepReadable(d, c.FrameMax)
	}
	if tooLong != nil {
		field.MarkUnreadable(d, tooLong)
	}
}
