package cloudevent

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cloudevents/sdk-go/v2/event"
)

// attributes are an event's attributes as they arrived, by their names in lower case.
type attributes map[string]any

// add skips a nil value, which both modes use for an attribute that is not set.
func (a attributes) add(name string, value any) error {
	if value == nil {
		return nil
	}
	name = strings.ToLower(name)
	if earlier, ok := a[name]; ok && !reflect.DeepEqual(earlier, value) {
		return fmt.Errorf("attribute %.128q is there twice, with different values; send it once", name)
	}
	a[name] = value
	return nil
}

// event returns a valid event with no data.
func (a attributes) event() (event.Event, error) {
	if a["specversion"] == nil {
		return event.Event{}, errors.New(`it has no specversion; have the sender set it to "1.0"`)
	}
	if err := checkVersion(a["specversion"]); err != nil {
		return event.Event{}, err
	}
	ev := event.New()
	for _, name := range slices.Sorted(maps.Keys(a)) {
		if err := setAttribute(&ev, name, a[name]); err != nil {
			return event.Event{}, fmt.Errorf("attribute %.128q: %.256s", name, err.Error()) // the SDK quotes whole values
		}
	}
	return ev, validate(ev)
}

func checkVersion(version any) error {
	text, err := toText(version)
	if err != nil {
		return fmt.Errorf("specversion: %w", err)
	}
	if text != event.CloudEventsVersionV1 {
		return fmt.Errorf(`specversion %.128q is not supported; send "1.0"`, text)
	}
	return nil
}

func setAttribute(ev *event.Event, name string, value any) error {
	var set func(string) error
	switch name {
	case "specversion":
		return nil
	case "time":
		t, err := toTime(value)
		ev.SetTime(t)
		return err
	case "id":
		set = ev.Context.SetID
	case "source":
		set = ev.Context.SetSource
	case "type":
		set = ev.Context.SetType
	case "subject":
		set = ev.Context.SetSubject
	case "dataschema":
		set = ev.Context.SetDataSchema
	case "datacontenttype":
		set = ev.Context.SetDataContentType
	default:
		value, err := toExtension(value)
		if err != nil {
			return err
		}
		return ev.Context.SetExtension(name, value)
	}
	text, err := toText(value)
	if err != nil {
		return err
	}
	return set(text)
}

var errNotUTF8 = errors.New("it is not valid UTF-8")

func toText(value any) (string, error) {
	if b, ok := value.([]byte); ok {
		value = string(b)
	}
	text, ok := value.(string)
	switch {
	case !ok:
		return "", fmt.Errorf("it was sent as %T; send a string", value)
	case !utf8.ValidString(text):
		return "", errNotUTF8
	}
	return text, nil
}

func toTime(value any) (time.Time, error) {
	if t, ok := value.(time.Time); ok {
		return t.UTC(), nil
	}
	text, err := toText(value)
	if err != nil || text == "" {
		return time.Time{}, err
	}
	// Python's str writes a space, and its %z no colon. Java's toString leaves out seconds that are zero.
	usual := strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{time.RFC3339Nano, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04Z07:00"} {
		if t, err := time.Parse(layout, usual); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.128q is not an RFC 3339 time; send one with a zone, such as 2026-01-02T15:04:05Z", text)
}

// toExtension keeps a number that is no int32 as its digits. The SDK would cut off
// a fraction, and refuse a large integer.
func toExtension(value any) (any, error) {
	var digits string
	switch v := value.(type) {
	case bool, []byte, time.Time:
		return v, nil
	case string:
		if !utf8.ValidString(v) { // a stream turns bytes into a string
			return []byte(v), nil
		}
		return v, nil
	case json.Number, int, int8, int16, int32, int64, uint8, uint16, uint32:
		digits = fmt.Sprint(v)
	case float32:
		digits = strconv.FormatFloat(float64(v), 'f', -1, 32)
	case float64:
		digits = strconv.FormatFloat(v, 'f', -1, 64)
	default:
		return nil, fmt.Errorf("it was sent as %T; send a string, a bool or an integer, or move it into the data", value)
	}
	if n, err := strconv.ParseInt(digits, 10, 32); err == nil {
		return int32(n), nil
	}
	return digits, nil
}
