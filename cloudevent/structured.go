package cloudevent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/ackq/ackq/envelope"
)

// Structured returns ev as a message in structured mode: the whole event is the body,
// as JSON. The message also has the event's ID, Type and Timestamp. The error matches
// [ErrInvalid].
func Structured(ev event.Event) (envelope.Message, error) {
	m, err := newMessage(ev)
	if err != nil {
		return m, err
	}
	for name, value := range attributesOf(ev) {
		if name == "data" {
			return envelope.Message{}, invalid(errors.New(`an extension named "data" would replace the data; rename it`))
		}
		if _, err := toHeader(value); err != nil {
			return envelope.Message{}, invalid(fmt.Errorf("attribute %.128q: %w", name, err))
		}
	}
	if len(ev.DataEncoded) == 0 {
		ev.DataEncoded = nil
	}
	ev.DataBase64 = ev.DataBase64 || needsBase64(ev)
	if m.Body, err = ev.MarshalJSON(); err != nil {
		return envelope.Message{}, invalid(err)
	}
	m.ContentType = event.ApplicationCloudEventsJSON + "; charset=utf-8"
	return m, nil
}

func declaresStructured(contentType string) bool {
	return strings.HasPrefix(mediaType(contentType), "application/cloudevents")
}

// members is a JSON object.
type members map[string]json.RawMessage

func parseMembers(m envelope.Message) (object members, _ error) {
	text, err := m.DecodedBody()
	if err == nil {
		err = envelope.UnmarshalJSON(text, &object)
	}
	return object, err
}

// looksStructured recognizes an event whose sender did not set the content type.
func looksStructured(m envelope.Message) bool {
	object, _ := parseMembers(m)
	return object["specversion"] != nil && (object["type"] != nil || object["source"] != nil)
}

// readStructured does not use the SDK's reader, which rounds numbers in extensions and
// refuses JSON data of a type such as application/vnd.shop+json.
func readStructured(m envelope.Message) (event.Event, error) {
	switch media := mediaType(m.ContentType); {
	case strings.HasPrefix(media, "application/cloudevents-batch"):
		return event.Event{}, errors.New("it is a batch, which AMQP has no mode for; have the sender send one event in each message")
	case strings.HasPrefix(media, "application/cloudevents+") && media != event.ApplicationCloudEventsJSON:
		return event.Event{}, fmt.Errorf("the format %.128q is not supported; have the sender use JSON, or binary mode", media)
	}
	object, err := parseMembers(m)
	if err != nil {
		return event.Event{}, fmt.Errorf("read the body as a JSON object: %w", err)
	}
	found := attributes{}
	for name, text := range object {
		if name == "data" || name == "data_base64" {
			continue
		}
		if err := found.add(name, jsonValue(text)); err != nil {
			return event.Event{}, err
		}
	}
	ev, err := found.event()
	if err != nil {
		return event.Event{}, err
	}
	return ev, readData(&ev, object["data"], object["data_base64"])
}

// jsonValue decodes valid JSON, and keeps a number as its digits.
func jsonValue(text json.RawMessage) (value any) {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	_ = d.Decode(&value)
	return value
}

func isNull(text json.RawMessage) bool { return len(text) == 0 || string(text) == "null" }

func readData(ev *event.Event, data, base64 json.RawMessage) error {
	switch {
	case !isNull(data) && !isNull(base64):
		return errors.New("it has both data and data_base64; have the sender set only one")
	case !isNull(base64):
		var raw []byte
		if err := json.Unmarshal(base64, &raw); err != nil {
			return fmt.Errorf("data_base64: %w", err)
		}
		return decodeData(ev, envelope.Message{Body: raw, ContentType: ev.DataContentType()})
	case isNull(data):
		return nil
	}
	var text string
	if media := mediaType(ev.DataContentType()); !isPlainJSON(media) && json.Unmarshal(data, &text) == nil {
		// For a type that ends in +json a string is a JSON string, but the Go SDK puts the whole document in one.
		if !isJSON(media) || isDocument(text) {
			data = []byte(text)
		}
	}
	setData(ev, data)
	return nil
}

func isDocument(text string) bool {
	text = strings.TrimSpace(text)
	return (strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[")) && json.Valid([]byte(text))
}
