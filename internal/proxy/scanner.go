package proxy

import "encoding/binary"

const (
	protocolHeader = "AMQP\x00\x00\x09\x01"
	frameMethod    = 1
	frameHead      = 7 // type, channel, payload size
	methodHead     = 4 // class, method
	frameEnd       = 1
)

// A scanner finds the method frames in a client's stream, however it is split
// into reads. It looks at the head of each frame and skips the rest.
type scanner struct {
	started bool // the protocol header has been read
	opaque  bool // not plain AMQP 0-9-1: TLS, for one
	skip    int64
	head    [frameHead + methodHead]byte
	filled  int
}

// next returns the first method that data completes and the bytes after its
// head. It reports false once data is used up.
func (s *scanner) next(data []byte) (id methodID, rest []byte, ok bool) {
	if !s.started {
		if !s.fill(&data, len(protocolHeader)) {
			return id, nil, false
		}
		s.started, s.opaque = true, string(s.head[:s.filled]) != protocolHeader
		s.filled = 0
	}
	for !s.opaque {
		n := min(s.skip, int64(len(data)))
		s.skip, data = s.skip-n, data[n:]
		if !s.fill(&data, frameHead) {
			break
		}
		size := int64(binary.BigEndian.Uint32(s.head[3:]))
		if s.head[0] != frameMethod || size < methodHead {
			s.skip, s.filled = size+frameEnd, 0
			continue
		}
		if !s.fill(&data, frameHead+methodHead) {
			break
		}
		s.skip, s.filled = size-methodHead+frameEnd, 0
		id.class = binary.BigEndian.Uint16(s.head[frameHead:])
		id.method = binary.BigEndian.Uint16(s.head[frameHead+2:])
		return id, data, true
	}
	return id, nil, false
}

// fill moves bytes from data into the head, and reports whether it now has n.
func (s *scanner) fill(data *[]byte, n int) bool {
	if s.filled < n {
		copied := copy(s.head[s.filled:n], *data)
		s.filled += copied
		*data = (*data)[copied:]
	}
	return s.filled >= n
}
