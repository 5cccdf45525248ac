package cloudevent

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/types"

	"github.com/ackq/ackq/envelope"
)

// headerPrefix is the older of the binding's two. Spring Cloud Function does not read the other.
const headerPrefix = "cloudEvents:"

// Binary returns ev as a message in binary mode: its data is the body, and its
// attributes are headers that start with "cloudEvents:". The message also has the
// event's ID, Type and Timestamp. The error matches [ErrInvalid].
func Binary(ev event.Event) (envelope.Message, error) {
	m, err := newMessage(ev)
	if err != nil {
		return m, err
	}
	if declaresStructured(ev.DataContentType()) {
		return envelope.Message{}, invalid(fmt.Errorf("with the datacontenttype %.128q, a receiver would take the data for the event; use Structured", ev.DataContentType()))
	}
	m.Body, m.ContentType, m.Headers = ev.Data(), ev.DataContentType(), map[string]any{}
	for name, value := range attributesOf(ev) {
		if m.Headers[headerPrefix+name], err = toHeader(value); err != nil {
			return envelope.Message{}, invalid(fmt.Errorf("attribute %.128q: %w", name, err))
		}
	}
	return m, nil
}

// attributesOf returns the attributes that ev has, but for datacontenttype.
func attributesOf(ev event.Event) attributes {
	all := attributes{"specversion": ev.SpecVersion(), "id": ev.ID(), "source": ev.Source(), "type": ev.Type()}
	if ev.Subject() != "" {
		all["subject"] = ev.Subject()
	}
	if ev.DataSchema() != "" {
		all["dataschema"] = ev.DataSchema()
	}
	if !ev.Time().IsZero() {
		all["time"] = ev.Time()
	}
	for name, value := range ev.Extensions() {
		all[name] = value
	}
	return all
}

// toHeader writes times and bytes as text, which the binding allows: an AMQP 0-9-1
// timestamp has only whole seconds, and a stream turns bytes into a string.
func toHeader(value any) (any, error) {
	switch v := value.(type) {
	case bool:
		return v, nil
	case int32:
		return int64(v), nil
	}
	text, err := types.Format(value)
	if err == nil && !utf8.ValidString(text) {
		return nil, errNotUTF8
	}
	return text, err
}

// headerAttributes returns the attributes that are in headers. There may be none.
func headerAttributes(headers map[string]any) (attributes, error) {
	found := attributes{}
	for header, value := range headers {
		if name, ok := cutPrefix(header); ok {
			if err := found.add(name, value); err != nil {
				return nil, err
			}
		}
	}
	if found["specversion"] != nil || headers["specversion"] == nil || headers["type"] == nil && headers["source"] == nil {
		return found, nil
	}
	// Knative uses no prefix. Headers that cannot be attributes, such as content-type, are not the event's.
	for name, value := range headers {
		if _, err := toExtension(value); err == nil && event.IsExtensionNameValid(name) {
			if err := found.add(name, value); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

func cutPrefix(header string) (name string, ok bool) {
	for _, prefix := range []string{headerPrefix, "cloudEvents_", "ce-", "ce_"} {
		if len(header) > len(prefix) && strings.EqualFold(header[:len(prefix)], prefix) {
			return header[len(prefix):], true
		}
	}
	return "", false
}

func readBinary(m envelope.Message, found attributes) (event.Event, error) {
	// A sender that has only bytes for headers, such as a bridge from Kafka, means text by them.
	if _, onlyBytes := found["specversion"].([]byte); onlyBytes {
		for name, value := range found {
			if b, ok := value.([]byte); ok {
				found[name] = string(b)
			}
		}
	}
	// Spring's datacontenttype header overrules the content type, which there has a default.
	declared, _ := toText(found["datacontenttype"])
	header, _ := m.HeaderString("content-type") // Knative's
	m.ContentType = cmp.Or(declared, m.ContentType, header)
	found["datacontenttype"] = m.ContentType
	ev, err := found.event()
	if err != nil {
		return event.Event{}, err
	}
	return ev, decodeData(&ev, m)
}
