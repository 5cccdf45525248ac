package envelope

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
)

// ErrNoHeader is matched by the error for a header that is missing or nil.
var ErrNoHeader = errors.New("envelope: no such header")

// maxExact is where a float64 starts to skip integers.
const maxExact = 1 << 53

// HeaderInt returns a header that is a whole number, however it was sent: as an
// integer of any width, a float or decimal with no fraction, or text such as
// "42". Node and Python producers choose the width by the value.
//
// Any other value is an error, as is a float too large to be an exact integer.
func (m Message) HeaderInt(name string) (int64, error) {
	return readHeader(m.Headers, name, "a whole number that fits an int64", toInt)
}

// HeaderFloat returns a header that is a number of any type, or text such as
// "1.5". An integer that a float64 would round is an error.
func (m Message) HeaderFloat(name string) (float64, error) {
	return readHeader(m.Headers, name, "a number that fits a float64", toFloat)
}

// HeaderString returns a header that is a string or bytes. Producers differ in
// which they send, and a stream turns bytes into a string.
func (m Message) HeaderString(name string) (string, error) {
	return readHeader(m.Headers, name, "text", toString)
}

// HeaderBool returns a header that is a bool, or text that [strconv.ParseBool] accepts.
func (m Message) HeaderBool(name string) (bool, error) {
	return readHeader(m.Headers, name, "a bool", toBool)
}

func readHeader[T any](headers map[string]any, name, want string, convert func(any) (T, bool)) (zero T, _ error) {
	v := headers[name]
	if v == nil {
		return zero, fmt.Errorf("%w: %q", ErrNoHeader, name)
	}
	if converted, ok := convert(v); ok {
		return converted, nil
	}
	// Not the value, which may be a secret.
	return zero, fmt.Errorf("envelope: header %q is not %s; it was sent as %T", name, want, v)
}

func toInt(v any) (int64, bool) {
	switch n := reflect.ValueOf(v); {
	case n.CanInt():
		return n.Int(), true
	case n.CanUint():
		return int64(n.Uint()), n.Uint() <= math.MaxInt64
	case n.Kind() == reflect.Float32 && math.Abs(n.Float()) >= 1<<24:
		return 0, false
	}
	if text, ok := toString(v); ok {
		n, err := strconv.ParseInt(text, 10, 64)
		return n, err == nil
	}
	f, ok := toFloat(v)
	return int64(f), ok && f == math.Trunc(f) && math.Abs(f) < maxExact
}

func toFloat(v any) (float64, bool) {
	switch n := reflect.ValueOf(v); {
	case n.CanFloat():
		return n.Float(), true
	case n.CanInt():
		f := float64(n.Int())
		return f, f < 1<<63 && int64(f) == n.Int()
	case n.CanUint():
		f := float64(n.Uint())
		return f, f < 1<<64 && uint64(f) == n.Uint()
	}
	if d, ok := v.(amqp.Decimal); ok {
		return float64(d.Value) / math.Pow10(int(d.Scale)), true
	}
	text, _ := toString(v)
	if n, err := strconv.ParseInt(text, 10, 64); !errors.Is(err, strconv.ErrSyntax) {
		f, exact := toFloat(n)
		return f, exact && err == nil
	}
	f, err := strconv.ParseFloat(text, 64)
	return f, err == nil && !math.IsNaN(f) && !math.IsInf(f, 0)
}

func toString(v any) (string, bool) {
	if b, ok := v.([]byte); ok {
		return string(b), true
	}
	if s := reflect.ValueOf(v); s.Kind() == reflect.String {
		return s.String(), true
	}
	return "", false
}

func toBool(v any) (value, ok bool) {
	if b := reflect.ValueOf(v); b.Kind() == reflect.Bool {
		return b.Bool(), true
	}
	text, _ := toString(v)
	value, err := strconv.ParseBool(text)
	return value, err == nil
}
