package proxy

import (
	"encoding/binary"

	"github.com/ackq/ackq/internal/wire"
)

// A splitter cuts each direction of a plain link into frames. It holds the start of the next.
type splitter map[Direction][]byte

// each passes f the frames that data completes, and joins what f returns.
func (s splitter) each(dir Direction, data []byte, f func(frame []byte) []byte) (out []byte) {
	s[dir] = append(s[dir], data...)
	rest := s[dir]
	for len(rest) >= wire.Overhead {
		size := len(protocolHeader)
		if string(rest[:size]) != protocolHeader {
			size = wire.Overhead + int(binary.BigEndian.Uint32(rest[3:]))
		}
		if len(rest) < size {
			break
		}
		out, rest = append(out, f(rest[:size])...), rest[size:]
	}
	s[dir] = rest
	return out
}
