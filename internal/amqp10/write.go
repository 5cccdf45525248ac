package amqp10

import (
	"encoding/binary"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// maxTextHeader is the longest header that RabbitMQ stores as a string, and not as bytes.
const maxTextHeader = 4096

// An output is a message that is being written.
type output []byte

func (o output) section(number byte) output { return append(o, codeDescribed, codeUlong8, number) }
func (o output) null() output               { return append(o, codeNull) }

func (o output) uint16(code byte, n uint16) output {
	return binary.BigEndian.AppendUint16(append(o, code), n)
}

func (o output) uint32(code byte, n uint32) output {
	return binary.BigEndian.AppendUint32(append(o, code), n)
}

func (o output) uint64(code byte, n uint64) output {
	return binary.BigEndian.AppendUint64(append(o, code), n)
}

func (o output) bool(is bool) output {
	if is {
		return append(o, codeTrue)
	}
	return append(o, codeFalse)
}

func (o output) time(t time.Time) output { return o.uint64(codeTimestamp, uint64(t.Unix()*1000)) }

// size begins a string, a symbol or bytes.
func (o output) size(code byte, n int) output {
	if n > math.MaxUint8 {
		return o.uint32(code|wide, uint32(n))
	}
	return append(o, code, byte(n))
}

func (o output) text(code byte, s string) output { return append(o.size(code, len(s)), s...) }

// optional writes null for "".
func (o output) optional(code byte, s string) output {
	if s == "" {
		return o.null()
	}
	return o.text(code, s)
}

// begin leaves room for the code, size and count of a list or a map, and returns where its items start.
func (o output) begin() (_ output, start int) { return append(o, 0, 0, 0), len(o) + 3 }

// end completes what begin has started.
func (o output) end(code byte, start, count int) output {
	size := len(o) - start
	if size < math.MaxUint8 {
		o[start-3], o[start-2], o[start-1] = code, byte(size+1), byte(count)
		return o
	}
	o = append(o, 0, 0, 0, 0, 0, 0)
	copy(o[start+6:], o[start:])
	o[start-3] = code | wide
	binary.BigEndian.PutUint32(o[start-2:], uint32(size+4))
	binary.BigEndian.PutUint32(o[start+2:], uint32(count))
	return o
}

// value writes a header's value, which has been through field.Encode and is no decimal.
func (o output) value(v any) output {
	switch x := v.(type) {
	case bool:
		return o.bool(x)
	case int8:
		return append(o, codeByte, byte(x))
	case uint8:
		return append(o, codeUbyte, x)
	case int16:
		return o.uint16(codeShort, uint16(x))
	case uint16:
		return o.uint16(codeUshort, x)
	case int32:
		return o.uint32(codeInt, uint32(x))
	case uint32:
		return o.uint32(codeUint, x)
	case int64:
		return o.uint64(codeLong, uint64(x))
	case float32:
		return o.uint32(codeFloat, math.Float32bits(x))
	case float64:
		return o.uint64(codeDouble, math.Float64bits(x))
	case time.Time:
		return o.time(x)
	case []byte:
		return append(o.size(codeBinary, len(x)), x...)
	case string:
		if len(x) > maxTextHeader || !isText([]byte(x)) {
			return o.text(codeBinary, x)
		}
		return o.text(codeString, x)
	case []any:
		o, start := o.begin()
		for _, item := range x {
			o = o.value(item)
		}
		return o.end(codeList, start, len(x))
	case amqp.Table:
		o, start := o.begin()
		for name, item := range x {
			o = o.text(codeSymbol, name).value(item)
		}
		return o.end(codeMap, start, 2*len(x))
	}
	return o.null()
}
