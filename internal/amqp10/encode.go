package amqp10

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"strings"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

var errNotSections = errors.New(`the Type "` + encodedType + `" tells RabbitMQ that Body is AMQP 1.0 sections, and it is not any that this version can convert; use another Type`)

// A Route is the exchange and routing key that a reader will see. The zero value is what
// the broker assumes if none is stored: the default exchange, and the stream's name.
type Route struct{ Exchange, Key string }

// Encode returns m as RabbitMQ would store it. m has been through header.ForStream and header.Publishing.
func (r Rules) Encode(m *amqp.Publishing, route Route) ([]byte, error) {
	if err := checkSupported(m.Headers); err != nil {
		return nil, err
	}
	body := m.Body
	if m.Type == encodedType {
		var ok bool
		if body, ok = r.rewriteBody(body); !ok || len(body) == 0 {
			return nil, errNotSections
		}
	}
	const roomForCodes = 24 // enough for a message with only an ID
	size := roomForCodes + len(m.Body) + len(m.MessageId)
	if len(m.Headers) > 0 || m.ContentType != "" || route != (Route{}) {
		size += 3*roomForCodes + field.FrameSize(m) + len(route.Exchange) + len(route.Key)
	}
	o, err := make(output, 0, size).header(m)
	o = o.annotations(m, route).properties(m, r).applicationProperties(m.Headers)
	if m.Type != encodedType {
		o = o.section(sectionData).size(codeBinary, len(m.Body))
	}
	return append(o, body...), err
}

func (o output) header(m *amqp.Publishing) (output, error) {
	o, start := o.section(sectionHeader).begin()
	if o = o.bool(m.DeliveryMode == amqp.Persistent); m.Priority == 0 && m.Expiration == "" {
		return o.end(codeList, start, fieldDurable+1), nil
	}
	if m.Priority == 0 {
		o = o.null()
	} else {
		o = append(o, codeUbyte, m.Priority)
	}
	if m.Expiration == "" {
		return o.end(codeList, start, fieldPriority+1), nil
	}
	ms, err := strconv.ParseUint(m.Expiration, 10, 32)
	if err != nil {
		err = fmt.Errorf("TTL is over the %d days that a stream can record; remove it, since it has no effect there", math.MaxUint32/(24*3600*1000))
	}
	return o.uint32(codeUint, uint32(ms)).end(codeList, start, fieldTTL+1), err
}

func isAnnotation(name string) bool { return strings.HasPrefix(name, "x-") }

func (o output) annotations(m *amqp.Publishing, route Route) output {
	without := o
	o, start := o.section(sectionAnnotations).begin()
	count := 0
	if m.Type != "" {
		o, count = o.text(codeSymbol, keyType).text(codeString, m.Type), 2
	}
	if route != (Route{}) {
		o = o.text(codeSymbol, keyExchange).text(codeString, route.Exchange).text(codeSymbol, keyRoutingKey).text(codeString, route.Key)
		count += 4
	}
	for name, v := range m.Headers {
		if isAnnotation(name) && name != keyExchange && name != keyRoutingKey && (name != keyType || m.Type == "") {
			o, count = o.text(codeSymbol, name).value(v), count+2
		}
	}
	if count == 0 {
		return without
	}
	return o.end(codeMap, start, count)
}

func (o output) applicationProperties(headers amqp.Table) output {
	without := o
	o, start := o.section(sectionApplicationProperties).begin()
	count := 0
	for name, v := range headers {
		if !isAnnotation(name) {
			o, count = o.text(codeString, name).value(v), count+2
		}
	}
	if count == 0 {
		return without
	}
	return o.end(codeMap, start, count)
}

func (o output) properties(m *amqp.Publishing, r Rules) output {
	o, start := o.section(sectionProperties).begin()
	if m.Timestamp.IsZero() && cmp.Or(m.UserId, m.ReplyTo, m.CorrelationId, m.ContentType, m.ContentEncoding, m.AppId) == "" && m.MessageId != "" {
		return o.id(m.MessageId).end(codeList, start, fieldMessageID+1)
	}
	count, end := 0, len(o)
	for i := range fieldGroupID + 1 {
		before := len(o)
		if o = o.property(i, m, r); o[before] != codeNull { // nulls at the end are left out
			count, end = i+1, len(o)
		}
	}
	return o[:end].end(codeList, start, count)
}

func (o output) property(i int, m *amqp.Publishing, r Rules) output {
	switch {
	case i == fieldMessageID:
		return o.id(m.MessageId)
	case i == fieldUserID:
		return o.optional(codeBinary, m.UserId)
	case i == fieldReplyTo && r.QueueAddress && m.ReplyTo != "":
		return o.text(codeString, queuePrefix+strings.ReplaceAll(url.QueryEscape(m.ReplyTo), "+", "%20"))
	case i == fieldReplyTo:
		return o.optional(codeString, m.ReplyTo)
	case i == fieldCorrelationID:
		return o.id(m.CorrelationId)
	case i == fieldContentType:
		return o.optional(codeSymbol, m.ContentType)
	case i == fieldContentEncoding:
		return o.optional(codeSymbol, m.ContentEncoding)
	case i == fieldCreationTime && !m.Timestamp.IsZero():
		return o.time(m.Timestamp)
	case i == fieldGroupID:
		return o.optional(codeString, m.AppId)
	}
	return o.null()
}

func (o output) id(text string) output {
	if id, ok := parseURN(text); ok {
		return append(append(o, codeUUID), id[:]...)
	}
	return o.optional(codeString, text)
}

// parseURN reads a UUID as RabbitMQ does, which lets the hyphens be between any two bytes.
func parseURN(text string) (id uuid.UUID, ok bool) {
	const length = 36
	text, ok = strings.CutPrefix(text, uuidPrefix)
	if !ok || len(text) != length {
		return id, false
	}
	digits := make([]byte, 0, length/2)
	for group := range strings.SplitSeq(text, "-") {
		var err error
		if digits, err = hex.AppendDecode(digits, []byte(group)); err != nil {
			return id, false
		}
	}
	return id, copy(id[:], digits) == len(id)
}
