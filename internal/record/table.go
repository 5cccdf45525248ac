package record

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/exactjson"
)

const (
	// namePrefix starts a header's name that is written in base64.
	namePrefix = "base64:"

	// maxExact is the largest integer that tools which use float64 do not round.
	maxExact = 1 << 53

	maxDepth = 64
)

var errNull = errors.New("a value with a type cannot be null; write null alone")

// A Table is a JSON object of headers. A string, a bool, null, an int64 and an array
// are plain JSON values; any other value is an object that names its type.
type Table map[string]any

// MarshalJSON implements json.Marshaler.
func (t Table) MarshalJSON() ([]byte, error) {
	object := make(map[string]any, len(t))
	for name, v := range t {
		if !utf8.ValidString(name) || strings.HasPrefix(name, namePrefix) {
			name = namePrefix + base64.StdEncoding.EncodeToString([]byte(name))
		}
		object[name] = tagged(v)
	}
	return json.Marshal(object)
}

func tagged(v any) any {
	tag := func(kind string, v any) any { return map[string]any{kind: v} }
	switch x := v.(type) {
	case nil, bool:
		return v
	case string:
		return Text(x)
	case int64:
		if x > maxExact || x < -maxExact {
			return tag("int64", strconv.FormatInt(x, 10))
		}
		return v
	case []any:
		items := make([]any, len(x))
		for i := range x {
			items[i] = tagged(x[i])
		}
		return items
	case map[string]any:
		return tag("table", Table(x))
	case amqp.Table:
		return tag("table", Table(x))
	case []byte:
		return tag("bytes", base64.StdEncoding.EncodeToString(x))
	case time.Time:
		return tag("time", Time(x))
	case amqp.Decimal:
		return tag("decimal", decimal(x))
	}
	return tag(fmt.Sprintf("%T", v), v) // the other numbers
}

type decimal struct {
	Scale uint8 `json:"scale"`
	Value int32 `json:"value"`
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Table) UnmarshalJSON(data []byte) (err error) {
	*t, err = readTable(data, 0)
	return err
}

func readTable(data []byte, depth int) (map[string]any, error) {
	var object map[string]json.RawMessage
	if err := json.Unmarshal(data, &object); err != nil {
		return nil, err
	}
	t := make(map[string]any, len(object))
	for name, raw := range object {
		v, err := readValue(raw, depth+1)
		if encoded, ok := strings.CutPrefix(name, namePrefix); ok && err == nil {
			var decoded []byte
			decoded, err = base64.StdEncoding.DecodeString(encoded)
			name = string(decoded)
		}
		if _, twice := t[name]; twice && err == nil {
			err = errors.New("it is there twice, once in base64; remove one")
		}
		if err != nil {
			return nil, fmt.Errorf("header %q: %w", name, err)
		}
		t[name] = v
	}
	return t, nil
}

func readValue(data []byte, depth int) (any, error) {
	switch {
	case depth > maxDepth:
		return nil, fmt.Errorf("it is nested more than %d deep", maxDepth)
	case data[0] == 'n':
		return nil, nil
	case data[0] == '{':
		return readTagged(data, depth)
	case data[0] == '[':
		var raws []json.RawMessage
		err := json.Unmarshal(data, &raws)
		items := make([]any, len(raws))
		for i := 0; i < len(raws) && err == nil; i++ {
			items[i], err = readValue(raws[i], depth+1)
		}
		return items, err
	case (data[0] == '-' || data[0] >= '0' && data[0] <= '9') && !bytes.ContainsAny(data, ".eE"):
		return read[int64](data)
	case data[0] == '-' || data[0] >= '0' && data[0] <= '9':
		return read[float64](data)
	}
	return read[any](data)
}

// read refuses null, which package json would take for a zero.
func read[T any](data []byte) (v T, err error) {
	if string(bytes.TrimSpace(data)) == "null" {
		return v, errNull
	}
	err = exactjson.Unmarshal(data, &v)
	return v, err
}

func readBase64(data []byte) ([]byte, error) {
	text, err := read[string](data)
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.DecodeString(text)
}

func readDecimal(data []byte) (amqp.Decimal, error) {
	fields, _ := read[map[string]json.RawMessage](data)
	scale, scaleErr := read[uint8](fields["scale"])
	value, valueErr := read[int32](fields["value"])
	if len(fields) != 2 || scaleErr != nil || valueErr != nil {
		return amqp.Decimal{}, fmt.Errorf(`%.40s is no decimal; write {"scale": <uint8>, "value": <int32>}`, data)
	}
	return amqp.Decimal{Scale: scale, Value: value}, nil
}

func readTagged(data []byte, depth int) (any, error) {
	object, err := read[map[string]json.RawMessage](data)
	if err != nil {
		return nil, err
	}
	for kind, raw := range object {
		if len(object) > 1 {
			break
		}
		switch kind {
		case "table":
			if raw[0] == 'n' {
				return nil, errNull
			}
			return readTable(raw, depth)
		case "base64":
			v, err := readBase64(raw)
			return string(v), err
		case "bytes":
			return readBase64(raw)
		case "time":
			v, err := read[Time](raw)
			return time.Time(v), err
		case "decimal":
			return readDecimal(raw)
		case "int64":
			return read[int64](bytes.Trim(raw, `"`))
		case "int8":
			return read[int8](raw)
		case "uint8":
			return read[uint8](raw)
		case "int16":
			return read[int16](raw)
		case "uint16":
			return read[uint16](raw)
		case "int32":
			return read[int32](raw)
		case "uint32":
			return read[uint32](raw)
		case "float32":
			return read[float32](raw)
		case "float64":
			return read[float64](raw)
		}
	}
	return nil, fmt.Errorf(`%.40s names no type; write a nested map as {"table": {...}}`, data)
}
