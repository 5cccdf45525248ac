// Package field converts between Go values and AMQP field tables, and refuses
// what would make the broker or a consumer close its connection.
package field

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"math"
	"reflect"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// MaxName is the length limit of an AMQP short string.
	MaxName = 255

	// MaxEntries is what amqp091-go can read back. The broker accepts
	// more, and such a message then disconnects other Go consumers.
	MaxEntries = 8192

	// MaxDepth is the same for nesting.
	MaxDepth = 32
)

// CheckName reports a value that does not fit an AMQP short string.
func CheckName(what, value string) error {
	if len(value) > MaxName {
		return fmt.Errorf("%s is %d bytes long; AMQP allows %d", what, len(value), MaxName)
	}
	return nil
}

// CheckText is CheckName for the names in a declaration, where the broker closes
// the connection over one that is not UTF-8.
func CheckText(what, value string) error {
	if len(value) <= MaxName && !utf8.ValidString(value) {
		return fmt.Errorf("%s %q is not UTF-8, which RabbitMQ requires", what, value)
	}
	return CheckName(what, value)
}

// Encode returns a deep copy of m made of types that amqp091-go writes without
// loss. It fails once the encoded form passes limit bytes. Errors start with
// what, followed by the path of the value at fault.
func Encode(what string, m map[string]any, limit int) (amqp.Table, error) {
	if len(m) == 0 {
		return nil, nil
	}
	e := encoder{room: limit}
	t, err := e.table(m, 0)
	if err != nil {
		return nil, fmt.Errorf("%s%w", what, err)
	}
	return t, nil
}

// An encoder's error texts continue a path: `["a"][2] is NaN`.
type encoder struct{ room int }

func (e *encoder) reserve(n int) error {
	if e.room -= n; e.room < 0 {
		return errors.New(" does not fit: all headers and properties share one frame; move large values to the body")
	}
	return nil
}

func (e *encoder) beginContainer(entries, depth int) error {
	switch {
	case depth > MaxDepth:
		return fmt.Errorf(" is nested more than %d deep; flatten it", MaxDepth)
	case entries > MaxEntries:
		return fmt.Errorf(" has %d entries; the limit is %d", entries, MaxEntries)
	}
	return e.reserve(containerSize)
}

func (e *encoder) table(m map[string]any, depth int) (amqp.Table, error) {
	if err := e.beginContainer(len(m), depth); err != nil {
		return nil, err
	}
	t := make(amqp.Table, len(m))
	for k, v := range m {
		if len(k) > MaxName {
			return nil, fmt.Errorf("[%.32q...] has a name of %d bytes; AMQP allows %d", k, len(k), MaxName)
		}
		e.room -= 1 + len(k)
		var err error
		if t[k], err = e.value(v, depth); err != nil {
			return nil, fmt.Errorf("[%q]%w", k, err)
		}
	}
	return t, nil
}

func (e *encoder) value(v any, depth int) (any, error) {
	switch x := v.(type) {
	case nil, bool, int8, uint8, int16, uint16, int32, uint32, int64, string, time.Time, amqp.Decimal:
		return v, e.reserve(Size(v))
	case int: // amqp091-go would cut it to 32 bits
		return e.value(int64(x), depth)
	case float32:
		return v, e.float(float64(x), Size(v))
	case float64:
		return v, e.float(x, Size(v))
	case []byte:
		return bytes.Clone(x), e.reserve(Size(v))
	case map[string]any:
		return e.table(x, depth+1)
	case amqp.Table:
		return e.table(x, depth+1)
	}
	return e.reflected(reflect.ValueOf(v), depth)
}

func (e *encoder) float(f float64, size int) error {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return fmt.Errorf(" is %v, which RabbitMQ cannot read; send it as a string", f)
	}
	return e.reserve(size)
}

func (e *encoder) reflected(v reflect.Value, depth int) (any, error) {
	switch {
	case v.Kind() == reflect.Pointer && v.IsNil():
		return e.value(nil, depth)
	case v.Kind() == reflect.Bool:
		return e.value(v.Bool(), depth)
	case v.Kind() == reflect.String:
		return e.value(v.String(), depth)
	case v.CanInt():
		return e.value(v.Int(), depth)
	case v.CanFloat():
		return e.value(v.Float(), depth)
	case v.CanUint():
		if v.Uint() > math.MaxInt64 {
			return nil, fmt.Errorf(" is %d, beyond AMQP's largest integer; send it as a string", v.Uint())
		}
		return e.value(int64(v.Uint()), depth)
	}
	switch x := v.Interface().(type) {
	case *time.Time:
		return e.value(*x, depth)
	case encoding.TextMarshaler:
		text, err := x.MarshalText()
		if err != nil {
			return nil, fmt.Errorf(" has no text form: %w", err)
		}
		return e.value(string(text), depth)
	}
	switch v.Kind() {
	case reflect.Pointer:
		if k := v.Elem().Kind(); k != reflect.Pointer && k != reflect.Interface { // those could form a cycle
			return e.value(v.Elem().Interface(), depth)
		}
	case reflect.Slice, reflect.Array:
		return e.list(v, depth)
	case reflect.Map:
		if v.Type().Key().Kind() == reflect.String {
			m := make(map[string]any, v.Len())
			for it := v.MapRange(); it.Next(); {
				m[it.Key().String()] = it.Value().Interface()
			}
			return e.table(m, depth+1)
		}
	}
	return nil, fmt.Errorf(" has type %s, which AMQP cannot carry; use a number, string, bool, time, slice or string-keyed map", v.Type())
}

func (e *encoder) list(v reflect.Value, depth int) (any, error) {
	if v.Type().Elem().Kind() == reflect.Uint8 {
		b := make([]byte, v.Len())
		for i := range b {
			b[i] = byte(v.Index(i).Uint())
		}
		return b, e.reserve(Size(b))
	}
	if err := e.beginContainer(v.Len(), depth+1); err != nil {
		return nil, err
	}
	list := make([]any, v.Len())
	for i := range list {
		var err error
		if list[i], err = e.value(v.Index(i).Interface(), depth+1); err != nil {
			return nil, fmt.Errorf("[%d]%w", i, err)
		}
	}
	return list, nil
}

// Decode returns a deep copy of a received value, with tables as plain maps.
func Decode(v any) any {
	switch x := v.(type) {
	case amqp.Table:
		m := make(map[string]any, len(x))
		for k, item := range x {
			m[k] = Decode(item)
		}
		return m
	case []any:
		list := make([]any, len(x))
		for i, item := range x {
			list[i] = Decode(item)
		}
		return list
	case []byte:
		return bytes.Clone(x)
	}
	return v
}

// Int returns a received integer of any width.
func Int(v any) (int64, bool) {
	switch r := reflect.ValueOf(v); {
	case r.CanInt():
		return r.Int(), true
	case r.CanUint():
		return int64(r.Uint()), true
	}
	return 0, false
}

// Text returns a received string, which some clients send as bytes.
func Text(v any) string {
	switch x := v.(type) {
	case string:
		return x
	case []byte:
		return string(x)
	}
	return ""
}
