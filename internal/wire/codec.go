package wire

import (
	"encoding/binary"
	"fmt"
)

// A Decoder reads the fields of a payload. After a failure it returns zero
// values, so a caller reads all its fields and then checks End.
type Decoder struct {
	rest []byte
	err  error
}

// NewDecoder returns a Decoder on payload. The values that it reads share payload's memory.
func NewDecoder(payload []byte) *Decoder { return &Decoder{rest: payload} }

// End reports a payload that was too short, too long or invalid.
func (d *Decoder) End() error {
	if len(d.rest) > 0 {
		d.fail("bytes are left over")
	}
	return d.err
}

func (d *Decoder) fail(why string) {
	if d.rest = nil; d.err == nil {
		d.err = fmt.Errorf("%w: %s", ErrMalformed, why)
	}
}

func (d *Decoder) take(n uint32) []byte {
	if uint64(n) > uint64(len(d.rest)) {
		d.fail("it ends too soon")
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

func number(b []byte) (n uint64) {
	for _, digit := range b {
		n = n<<8 | uint64(digit)
	}
	return n
}

// Octet reads one byte, or up to eight packed flags.
func (d *Decoder) Octet() byte { return byte(number(d.take(1))) }

// Short reads 16 bits.
func (d *Decoder) Short() uint16 { return uint16(number(d.take(2))) }

// Long reads 32 bits.
func (d *Decoder) Long() uint32 { return uint32(number(d.take(4))) }

// LongLong reads 64 bits.
func (d *Decoder) LongLong() uint64 { return number(d.take(8)) }

// ShortString reads a string of up to 255 bytes.
func (d *Decoder) ShortString() string { return string(d.take(uint32(d.Octet()))) }

// LongString reads a string with a 32-bit length.
func (d *Decoder) LongString() string { return string(d.take(d.Long())) }

// Flags reads an octet of packed flags, the first of them into the first of to.
func (d *Decoder) Flags(to ...*bool) {
	bits := d.Octet()
	for i, flag := range to {
		*flag = bits>>i&1 == 1
	}
}

// A Buffer is a payload being written. Its methods append, as append does.
type Buffer []byte

// Octet appends one byte.
func (b Buffer) Octet(v byte) Buffer { return append(b, v) }

// Short appends 16 bits.
func (b Buffer) Short(v uint16) Buffer { return binary.BigEndian.AppendUint16(b, v) }

// Long appends 32 bits.
func (b Buffer) Long(v uint32) Buffer { return binary.BigEndian.AppendUint32(b, v) }

// LongLong appends 64 bits.
func (b Buffer) LongLong(v uint64) Buffer { return binary.BigEndian.AppendUint64(b, v) }

// Flag appends an octet that holds one flag.
func (b Buffer) Flag(v bool) Buffer {
	if v {
		return b.Octet(1)
	}
	return b.Octet(0)
}

// ShortString appends s. One over 255 bytes is cut, as RabbitMQ cuts its replies.
func (b Buffer) ShortString(s string) Buffer {
	if len(s) > 255 {
		s = s[:252] + "..."
	}
	return append(b.Octet(byte(len(s))), s...)
}

// LongString appends s with a 32-bit length.
func (b Buffer) LongString(s string) Buffer { return append(b.Long(uint32(len(s))), s...) }
