package wire

import (
	"bytes"
	"math"
	"slices"
	"time"
)

// A Value is a field value in its wire form, so that it is passed on exactly as
// it came. The zero Value is an absent one.
type Value struct {
	Type byte
	Data []byte // without any length prefix
}

// A Field is an entry of a Table.
type Field struct {
	Name string
	Value
}

// A Table is a field table, in its wire order.
type Table []Field

const variableWidth = -1 // has a length prefix

// kinds gives each type's width, and RabbitMQ's name for it.
var kinds = map[byte]struct {
	width int
	name  string
}{
	't': {1, "bool"}, 'b': {1, "byte"}, 'B': {1, "unsignedbyte"}, 's': {2, "short"}, 'u': {2, "unsignedshort"},
	'I': {4, "signedint"}, 'i': {4, "unsignedint"}, 'l': {8, "long"}, 'L': {8, "long"}, 'f': {4, "float"}, 'd': {8, "double"},
	'D': {5, "decimal"}, 'T': {8, "timestamp"}, 'V': {0, "void"},
	'S': {variableWidth, "longstr"}, 'x': {variableWidth, "binary"}, 'A': {variableWidth, "array"}, 'F': {variableWidth, "table"},
}

// Table reads a table, and checks all that is nested in it.
func (d *Decoder) Table() Table {
	v := Value{'F', d.take(d.Long())}
	// Use a list and not recursion, so that deep nesting cannot grow the stack.
	for pending := []Value{v}; len(pending) > 0 && d.err == nil; {
		next := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		fields, err := next.split()
		if err != nil {
			d.rest, d.err = nil, err
		}
		for _, f := range fields {
			if f.Type == 'A' || f.Type == 'F' {
				pending = append(pending, f.Value)
			} else if n, ok := f.Float(); ok && (math.IsNaN(n) || math.IsInf(n, 0)) {
				d.fail("a float is not a finite number")
			}
		}
	}
	return v.Table()
}

// split returns the entries of a table, or the unnamed ones of an array.
func (v Value) split() (Table, error) {
	var fields Table
	d := NewDecoder(v.Data)
	for len(d.rest) > 0 {
		var f Field
		if v.Type == 'F' {
			f.Name = d.ShortString()
		}
		f.Type = d.Octet()
		switch kind, known := kinds[f.Type]; {
		case !known:
			d.fail("unknown field type")
		case kind.width == variableWidth:
			f.Data = d.take(d.Long())
		default:
			f.Data = d.take(uint32(kind.width))
		}
		if d.err == nil {
			fields = append(fields, f)
		}
	}
	return fields, d.err
}

func (b Buffer) value(v Value) Buffer {
	if b = b.Octet(v.Type); kinds[v.Type].width == variableWidth {
		b = b.Long(uint32(len(v.Data)))
	}
	return append(b, v.Data...)
}

// Table appends t.
func (b Buffer) Table(t Table) Buffer {
	data := t.Value().Data
	return append(b.Long(uint32(len(data))), data...)
}

// Get returns the first value of that name, or the zero Value.
func (t Table) Get(name string) Value {
	for _, f := range t {
		if f.Name == name {
			return f.Value
		}
	}
	return Value{}
}

// With returns a copy of t in which name is v, or is absent if v is.
func (t Table) With(name string, v Value) Table {
	t = slices.DeleteFunc(slices.Clone(t), func(f Field) bool { return f.Name == name })
	if v.Present() {
		t = append(t, Field{name, v})
	}
	return t
}

// Value returns t as a value to nest.
func (t Table) Value() Value {
	var b Buffer
	for _, f := range t {
		b = b.ShortString(f.Name).value(f.Value)
	}
	return Value{'F', b}
}

// String returns a string value.
func String(s string) Value { return Value{'S', []byte(s)} }

// Int returns a 64-bit integer value.
func Int(n int64) Value { return Value{'l', Buffer{}.LongLong(uint64(n))} }

// Bool returns a boolean value.
func Bool(v bool) Value { return Value{'t', Buffer{}.Flag(v)} }

// Time returns a timestamp value.
func Time(t time.Time) Value { return Value{'T', Int(t.Unix()).Data} }

// Array returns an array value.
func Array(items ...Value) Value {
	var b Buffer
	for _, item := range items {
		b = b.value(item)
	}
	return Value{'A', b}
}

// Present reports whether v is not the zero Value.
func (v Value) Present() bool { return v.Type != 0 }

// TypeName returns the name that RabbitMQ's errors give v's type.
func (v Value) TypeName() string { return kinds[v.Type].name }

// Text returns v if it is a string.
func (v Value) Text() (string, bool) {
	if v.Type != 'S' {
		return "", false
	}
	return string(v.Data), true
}

// True reports whether v is the boolean true.
func (v Value) True() bool { return v.Type == 't' && v.Data[0] != 0 }

// Int returns v if it is an integer of any width.
func (v Value) Int() (int64, bool) {
	switch v.Type {
	case 'B', 'u', 'i':
		return int64(number(v.Data)), true
	case 'b', 's', 'I', 'l', 'L':
		unused := 64 - 8*len(v.Data)
		return int64(number(v.Data)) << unused >> unused, true
	}
	return 0, false
}

// Float returns v if it is a floating-point number.
func (v Value) Float() (float64, bool) {
	switch v.Type {
	case 'f':
		return float64(math.Float32frombits(uint32(number(v.Data)))), true
	case 'd':
		return math.Float64frombits(number(v.Data)), true
	}
	return 0, false
}

// Table returns the entries of a table, or the unnamed ones of an array.
func (v Value) Table() Table {
	if v.Type != 'F' && v.Type != 'A' {
		return nil
	}
	fields, _ := v.split() // checked when it was read
	return fields
}

// Equal compares as RabbitMQ does: integers by value, whatever their width.
func (v Value) Equal(w Value) bool {
	if a, ok := v.Int(); ok {
		b, ok := w.Int()
		return ok && a == b
	}
	return v.Type == w.Type && bytes.Equal(v.Data, w.Data)
}
