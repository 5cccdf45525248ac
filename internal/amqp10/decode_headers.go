package amqp10

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/field"
)

// What a header's value can fail with. Each text follows the header's name.
var (
	errNoForm   = errors.New("has no form in AMQP 0-9-1") // the broker drops it, with no error
	errTooDeep  = fmt.Errorf("is nested more than %d deep", field.MaxDepth)
	errTooMany  = fmt.Errorf("has more than %d entries", field.MaxEntries)
	errTooLarge = errors.New("does not fit into a frame")
	errLongName = fmt.Errorf("has a name in it of over %d bytes", field.MaxName)
)

// setHeader keeps the first value of a name, so an annotation wins over an application property.
func (c *decoder) setHeader(name string, v any) {
	name = field.NotTheMarker(name)
	if _, has := c.to.Headers[name]; has || name == keyOffset { // the broker replaces a sender's offset
		return
	} else if c.to.Headers == nil {
		c.to.Headers = amqp.Table{}
	}
	_, isError := v.(error)
	c.to.Headers[name], c.leftOut = v, c.leftOut || isError
}

func (c *decoder) convertHeader(name string, v value) {
	switch converted, err := c.convert(v, 0); {
	case err == nil:
		c.setHeader(name, converted)
	case !errors.Is(err, errNoForm):
		c.setHeader(name, err) // for field.KeepReadable
	}
}

func (c *decoder) applicationProperties(section value) {
	s := section.items(codeMap)
	for s.more() {
		if key, v := s.next(), s.next(); key.kind() == codeString && len(key.data) <= field.MaxName {
			c.convertHeader(string(key.data), v)
		}
	}
	c.failed = c.failed || s.failed
}

func (c *decoder) annotations(section value) {
	s := section.items(codeMap)
	for s.more() {
		if key, v := s.next(), s.next(); key.kind() == codeSymbol && len(key.data) <= field.MaxName {
			c.annotation(key.data, v)
		}
	}
	c.failed = c.failed || s.failed
}

// annotation converts one. Those that start with "x-basic-" hold properties, if a version before 3.13 wrote them.
func (c *decoder) annotation(key []byte, v value) {
	switch d := c.to; string(key) {
	case keyExchange:
		if v.kind() == codeString {
			d.Exchange = v.text()
		}
	case keyRoutingKey:
		if v.kind() == codeString {
			d.RoutingKey, c.hasRoutingKey = v.text(), true
		}
	case keyType:
		d.Type = cmp.Or(d.Type, v.text())
	case "x-basic-delivery-mode":
		if !c.hasDurable {
			d.DeliveryMode = lowByte(v)
		}
	case keyPriority:
		if !c.hasPriority {
			d.Priority = lowByte(v)
		}
	case keyExpiration:
		d.Expiration = cmp.Or(d.Expiration, v.text())
	case keyCC:
		c.convertHeader("CC", v)
		if keys := v.items(codeList); keys.more() && !c.hasRoutingKey {
			d.RoutingKey, c.hasRoutingKey = keys.next().text(), true
		}
	case "x-opt-deaths":
		c.deaths(v)
	case "x-death":
	default:
		if name := string(key); name == "x-opt-rabbitmq-received-time" && v.code == codeTimestamp {
			c.setHeader("timestamp_in_ms", int64(v.uint()))
		} else if strings.HasPrefix(name, "x-") && !strings.HasPrefix(name, "x-basic-") {
			c.convertHeader(name, v)
		}
	}
}

// lowByte returns 0 for anything but an integer.
func lowByte(v value) uint8 {
	converted, _ := scalar(v)
	n, _ := field.Int(converted)
	return uint8(n)
}

// deaths converts the record of a message that was dead-lettered into the stream.
func (c *decoder) deaths(v value) {
	if s := v.items(codeArray); v.kind() != codeArray || s.more() && s.code&^wide != codeMap {
		return
	}
	converted, err := c.convert(v, 0)
	if err != nil {
		c.setHeader("x-death", err)
		return
	}
	deaths, _ := converted.([]any)
	for _, death := range deaths {
		if t, ok := death.(amqp.Table); ok {
			if ttl, ok := field.Int(t["ttl"]); ok {
				t["original-expiration"] = strconv.FormatInt(ttl, 10)
			}
			t["time"] = t["first-time"]
			for _, key := range []string{"ttl", "first-time", "last-time"} {
				delete(t, key)
			}
		}
	}
	c.setHeader("x-death", deaths)
}

// convert returns v as amqp091-go would.
func (c *decoder) convert(v value, depth int) (any, error) {
	switch v.kind() {
	case codeList0, codeList:
		return c.list(v.items(codeList), depth+1)
	case codeArray:
		return c.list(v.items(codeArray), depth+1)
	case codeMap:
		return c.table(v.items(codeMap), depth+1)
	}
	return scalar(v)
}

// checkContainer limits the work: an array of a few bytes can have any number of items, and each takes a byte or more of a frame.
func (c *decoder) checkContainer(entries, depth int) error {
	switch {
	case depth > field.MaxDepth:
		return errTooDeep
	case entries > field.MaxEntries:
		return errTooMany
	case entries > c.room:
		return errTooLarge
	}
	c.room -= entries
	return nil
}

func (c *decoder) list(s scanner, depth int) ([]any, error) {
	list, err := []any{}, c.checkContainer(s.left, depth)
	for err == nil && s.more() {
		var item any
		if item, err = c.convert(s.next(), depth); err == nil {
			list = append(list, item)
		} else if errors.Is(err, errNoForm) {
			err = nil
		}
	}
	c.failed = c.failed || s.failed
	return list, err
}

func (c *decoder) table(s scanner, depth int) (amqp.Table, error) {
	table, err := amqp.Table{}, c.checkContainer(s.left/2, depth)
	for err == nil && s.more() {
		key, v := s.next(), s.next()
		if len(key.data) > field.MaxName {
			return nil, errLongName
		}
		name := key.text()
		if key.kind() < codeBinary { // which RabbitMQ cannot convert at all
			number, _ := scalar(key)
			name = fmt.Sprint(number)
		}
		var item any
		if item, err = c.convert(v, depth); err == nil {
			table[name] = item
		} else if errors.Is(err, errNoForm) {
			err = nil
		}
	}
	c.failed = c.failed || s.failed
	return table, err
}

func scalar(v value) (any, error) {
	switch v.kind() {
	case codeNull:
		return nil, nil
	case codeTrue, codeFalse, codeBool:
		is, _ := v.bool()
		return is, nil
	case codeBinary, codeString, codeSymbol:
		return string(v.data), nil
	case codeUbyte:
		return v.data[0], nil
	case codeByte:
		return int8(v.data[0]), nil
	case codeUshort:
		return uint16(v.uint()), nil
	case codeShort:
		return int16(v.uint()), nil
	case codeUint0, codeUint8, codeUint:
		return uint32(v.uint()), nil
	case codeInt8:
		return int32(int8(v.data[0])), nil
	case codeInt:
		return int32(v.uint()), nil
	case codeLong8:
		return int64(int8(v.data[0])), nil
	case codeLong, codeUlong0, codeUlong8, codeUlong:
		return int64(v.uint()), nil
	case codeFloat:
		f := math.Float32frombits(uint32(v.uint()))
		return f, checkFinite(float64(f))
	case codeDouble:
		f := math.Float64frombits(v.uint())
		return f, checkFinite(f)
	case codeTimestamp:
		return timeOf(v), nil
	case codeUUID: // which RabbitMQ converts only in an ID
		return uuid.UUID(v.data).URN(), nil
	}
	return nil, errNoForm
}

func checkFinite(f float64) error {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return errNoForm
	}
	return nil
}
