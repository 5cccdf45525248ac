package amqp10

import "math"

// maxBodyDepth limits the recursion, and how often a byte is copied.
const maxBodyDepth = 100

// rewriteBody returns the sections of a body as they are once RabbitMQ has decoded and encoded them,
// with each value in its shortest form. It reports false if they are not ones that RabbitMQ can do that to.
func (r Rules) rewriteBody(body []byte) (_ []byte, ok bool) {
	o, s := make(output, 0, len(body)), scanner{rest: body}
	for last := 0; len(s.rest) > 0 && !s.failed; {
		number := s.sectionNumber()
		o = o.section(byte(number))
		at := len(o)
		if o = r.rewrite(o, &s, 0); s.failed || !r.canFollow(last, number, value{code: o[at]}.kind()) {
			return nil, false
		}
		last = number
	}
	return o, !s.failed
}

// canFollow reports whether a section with that kind of content can come after the last one.
func (r Rules) canFollow(last, number int, kind byte) bool {
	isList := kind == codeList || kind == codeList0
	switch number {
	case sectionData:
		return (last == 0 || last == number) && kind == codeBinary
	case sectionSequence:
		return (last == 0 || last == number) && isList
	case sectionValue:
		return last == 0 && (r.JoinsData || !isList && kind != codeMap) // RabbitMQ 3 fails on these, or keeps one item
	}
	return number == sectionFooter && last != 0 && last != number && kind == codeMap
}

// rewrite copies the next value of s.
func (r Rules) rewrite(o output, s *scanner, depth int) output {
	from := s.rest
	code := byte(s.uint(1))
	if s.failed = s.failed || depth > maxBodyDepth; s.failed {
		return o
	} else if code == codeDescribed {
		s.failed = depth == 1 && !r.JoinsData // RabbitMQ 3 takes an item of a sequence for one of its own types
		return r.rewrite(r.rewrite(append(o, code), s, depth+1), s, depth+1)
	}
	v := s.readValue(code)
	switch kind, n := v.kind(), v.uint; kind {
	case codeBool:
		is, _ := v.bool()
		return o.bool(is)
	case codeUint8, codeUint:
		if n() <= math.MaxUint8 {
			return o.small(codeUint0, codeUint8, byte(n()))
		}
	case codeUlong8, codeUlong:
		if n() <= math.MaxUint8 {
			return o.small(codeUlong0, codeUlong8, byte(n()))
		}
	case codeInt:
		if int32(n()) == int32(int8(n())) {
			return append(o, codeInt8, byte(n()))
		}
	case codeLong:
		if int64(n()) == int64(int8(n())) {
			return append(o, codeLong8, byte(n()))
		}
	case codeBinary, codeString, codeSymbol:
		if len(v.data) == math.MaxUint8 && kind != codeSymbol && !r.JoinsData { // RabbitMQ 3 changes to four bytes one early
			return append(o.uint32(kind|wide, math.MaxUint8), v.data...)
		}
		return append(o.size(kind, len(v.data)), v.data...)
	case codeList, codeMap:
		items := v.items(kind)
		count := items.left
		o, start := o.begin()
		for ; items.more(); items.left-- {
			o = r.rewrite(o, &items, depth+1)
		}
		if s.failed = items.failed || len(items.rest) > 0 || kind == codeMap && count%2 != 0; count == 0 && kind == codeList {
			return append(o[:start-3], codeList0)
		}
		return o.end(kind, start, count)
	}
	return append(o, from[:len(from)-len(s.rest)]...)
}

func (o output) small(zero, code, n byte) output {
	if n == 0 {
		return append(o, zero)
	}
	return append(o, code, n)
}
