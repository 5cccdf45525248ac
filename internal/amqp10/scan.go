package amqp10

import (
	"errors"
	"slices"
)

var errMalformed = errors.New("it is not in AMQP 1.0, the format of messages in a stream")

// A value is one encoded value, without its size. For a list, a map or an array, data begins with the count.
type value struct {
	code byte
	data []byte
}

// kind returns the code, without the bit that only says how wide the size is.
func (v value) kind() byte {
	if v.code >= codeBinary {
		return v.code &^ wide
	}
	return v.code
}

func (v value) uint() (n uint64) {
	for _, digit := range v.data {
		n = n<<8 | uint64(digit)
	}
	return n
}

func (v value) isUlong() bool {
	return v.code == codeUlong0 || v.code == codeUlong8 || v.code == codeUlong
}

// bool returns what v says, and whether it is a boolean at all.
func (v value) bool() (is, ok bool) {
	return v.code == codeTrue || v.code == codeBool && v.data[0] != 0, v.code == codeTrue || v.code == codeFalse || v.code == codeBool
}

// text returns a string, a symbol or bytes, and "" for anything else.
func (v value) text() string {
	if kind := v.kind(); kind != codeString && kind != codeSymbol && kind != codeBinary {
		return ""
	}
	return string(v.data)
}

// A scanner reads values one after another. After an error it returns nulls.
type scanner struct {
	rest   []byte
	failed bool

	// For the items of a list, a map or an array.
	left    int
	inArray bool
	code    byte // of every item in an array
}

func (s *scanner) take(n uint64) (b []byte) {
	if s.failed = s.failed || n > uint64(len(s.rest)); !s.failed {
		b, s.rest = s.rest[:n:n], s.rest[n:]
	}
	return b
}

func (s *scanner) uint(size uint64) uint64 { return value{data: s.take(size)}.uint() }

// readCode passes over a descriptor, which AMQP 0-9-1 has no place for.
func (s *scanner) readCode() byte {
	code := byte(s.uint(1))
	for code == codeDescribed && !s.failed {
		s.readValue(byte(s.uint(1)))
		code = byte(s.uint(1))
	}
	return code
}

func (s *scanner) readValue(code byte) value {
	var size uint64
	switch group := code >> 4; {
	case group < 0x4:
		s.failed = true
	case group == 0x4:
	case group <= 0x9:
		size = 1 << (group - 0x5)
	case code&wide == 0:
		size = s.uint(1)
	default:
		size = s.uint(4)
	}
	if data := s.take(size); !s.failed {
		return value{code, data}
	}
	return value{code: codeNull}
}

// next returns the next item.
func (s *scanner) next() value {
	if s.left--; s.inArray {
		return s.readValue(s.code)
	}
	return s.readValue(s.readCode())
}

func (s *scanner) more() bool { return s.left > 0 && !s.failed }

// items returns a scanner of what is in v, which must be of one of these kinds, or null.
func (v value) items(kind byte) scanner {
	if v.code == codeNull || v.code == codeList0 && kind == codeList {
		return scanner{}
	}
	s, countSize := scanner{rest: v.data, failed: v.kind() != kind}, uint64(1)
	if v.code&wide != 0 {
		countSize = 4
	}
	if s.left = int(min(s.uint(countSize), 1<<30)); kind == codeArray && s.left > 0 {
		s.inArray, s.code = true, s.readCode()
	}
	return s
}

// section returns the next section of a message: its number, and its content.
func (s *scanner) section() (number int, content value) {
	number = s.sectionNumber()
	return number, s.readValue(s.readCode())
}

func (s *scanner) sectionNumber() (number int) {
	s.failed = s.failed || s.uint(1) != codeDescribed
	switch descriptor := s.readValue(byte(s.uint(1))); {
	case descriptor.isUlong():
		number = int(min(descriptor.uint(), 0xff))
	case descriptor.kind() == codeSymbol:
		number = sectionHeader + slices.Index(sectionNames, string(descriptor.data))
	}
	s.failed = s.failed || number < sectionHeader || number > sectionFooter
	return number
}
