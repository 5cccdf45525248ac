package envelope

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

var (
	errEvent = errors.New("it is a structured CloudEvent, whose payload is under \"data\"; " +
		"use cloudevent.JSON, or decode into a type that has a specversion field")
	errEventBatch = errors.New("it is a batch of CloudEvents, whose payloads are under \"data\"; " +
		"have the sender send one event in each message, or decode into a slice of a type that has a specversion field")
)

// mayBeEvent is all that an ordinary message pays for checkEvent.
func mayBeEvent(contentType string, text []byte) bool {
	// The search stops at each copy of its first byte, and "v" is rarer than "s".
	return bytes.Contains(text, []byte(`version"`)) && bytes.Contains(text, []byte(`"specversion"`)) ||
		hasUTF16BOM(text) || declaresEvent(contentType)
}

func declaresEvent(contentType string) bool {
	const prefix = "application/cloudevents"
	contentType = strings.TrimSpace(contentType)
	return len(contentType) >= len(prefix) && strings.EqualFold(contentType[:len(prefix)], prefix)
}

// checkEvent returns an error if text is a structured CloudEvent, or a batch of them,
// and body is of a type for the event's data. Package json skips unknown members, so
// it leaves such a body empty. Otherwise checkEvent returns decodeErr.
func checkEvent(contentType string, text []byte, body reflect.Value, decodeErr error) error {
	body = indirect(body)
	var bodies []reflect.Value
	switch kind := body.Kind(); {
	case kind == reflect.Struct:
		bodies = append(bodies, body)
	case (kind == reflect.Slice || kind == reflect.Array) && body.Len() > 0:
		if indirect(body.Index(0)).Kind() != reflect.Struct {
			return decodeErr
		}
		for _, element := range body.Seq2() {
			bodies = append(bodies, indirect(element))
		}
	case decodeErr == nil: // a map or an any holds the whole event
		return nil
	}

	events, isBatch := parseEvents(text)
	cause := errEvent
	if isBatch {
		cause = errEventBatch
	}
	for i, event := range events {
		if !event.isEvent(declaresEvent(contentType)) {
			continue
		}
		sameShape := i < len(bodies) && isBatch == (body.Kind() != reflect.Struct)
		switch misread := sameShape && !event.isReadBy(jsonFields(bodies[i], 0)); {
		case decodeErr != nil && (misread || !sameShape):
			return fmt.Errorf("%w (%w)", cause, decodeErr)
		case misread:
			return cause
		}
	}
	return decodeErr
}

// members is a JSON object.
type members map[string]json.RawMessage

// parseEvents returns the object that text is, or those in the array that it is.
func parseEvents(text []byte) (events []members, isBatch bool) {
	text, _ = stripBOM(text)
	var one members
	if json.Unmarshal(text, &one) == nil {
		return []members{one}, false
	}
	_ = json.Unmarshal(text, &events) // what is no object stays nil
	return events, true
}

func (m members) isEvent(declared bool) bool {
	if declared {
		return m["specversion"] != nil || m["data"] != nil || m["data_base64"] != nil
	}
	// An ordinary body can have a specversion and a type of its own.
	return m["specversion"] != nil && (m.hasData() && (m["type"] != nil || m["source"] != nil) || m["id"] != nil && m["source"] != nil && m["type"] != nil)
}

func (m members) hasData() bool { return m["data"] != nil || m["data_base64"] != nil }

// get ignores letter case, as package json does. It returns nil if there is no such member.
func (m members) get(name string) json.RawMessage {
	for key, value := range m {
		if strings.EqualFold(key, name) {
			return value
		}
	}
	return nil
}

// isReadBy reports whether a struct with these fields is meant for the event m, and not for its data.
func (m members) isReadBy(fields []jsonField) bool {
	var data members
	_ = json.Unmarshal(m["data"], &data) // it need not be an object
	hasDataField, missesData, onlyAttributes := false, false, m["data_base64"] == nil
	filledByCode, leftEmpty := false, false
	for _, f := range fields {
		inEvent := m.get(f.name) != nil || isOneOf(f.name, "id", "source", "type", "subject", "time", "datacontenttype", "dataschema")
		switch {
		case isOneOf(f.name, "specversion"):
			return true
		case f.filled && !inEvent: // by a decoder or an UnmarshalJSON method, which knows events or sets a default
			filledByCode = true
		case isOneOf(f.name, "data", "data_base64"):
			hasDataField = hasDataField || inEvent || !m.hasData()
		case f.name == "":
		case data.get(f.name) != nil:
			missesData, onlyAttributes = missesData || !inEvent, false
			leftEmpty = leftEmpty || !inEvent && !isOneOf(string(data.get(f.name)), "0", "0.0", `""`, "false", "null", "{}", "[]")
		case !inEvent:
			onlyAttributes = false
		}
	}
	return filledByCode && !leftEmpty || hasDataField && !missesData || onlyAttributes
}

type jsonField struct {
	name   string // empty for a field that package json does not set
	filled bool
}

// jsonFields lists the fields of a struct, with those of the structs that it embeds.
func jsonFields(v reflect.Value, depth int) (fields []jsonField) {
	const maxDepth = 8 // a struct can embed a pointer to itself
	if v.Kind() != reflect.Struct || depth > maxDepth {
		return nil
	}
	for i := range v.NumField() {
		f, value := v.Type().Field(i), v.Field(i)
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case f.Anonymous && name == "" && indirect(value).Kind() == reflect.Struct:
			fields = append(fields, jsonFields(indirect(value), depth+1)...)
		case name == "-" || !f.IsExported() && !f.Anonymous:
			fields = append(fields, jsonField{"", !value.IsZero()})
		default:
			fields = append(fields, jsonField{cmp.Or(name, f.Name), !value.IsZero()})
		}
	}
	return fields
}

// indirect follows pointers, and gives a zero value for a nil one.
func indirect(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer {
		if v.IsNil() {
			v = reflect.New(v.Type().Elem())
		}
		v = v.Elem()
	}
	return v
}
