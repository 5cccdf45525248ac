package streamproto

import (
	"cmp"
	"net"
	"strconv"
)

// Members are the nodes that run a stream, by the addresses that they advertise.
type Members struct {
	Leader   string // empty while there is none
	Replicas []string
}

// Members asks which nodes run a stream. It needs no permission.
func (c *Conn) Members(stream string) (m Members, err error) {
	if err := c.Send(request(keyMetadata).uint32(1).string(stream)); err != nil {
		return m, err
	}
	var refused error
	err = c.Await(keyMetadata+Response, func(f *Frame) {
		if f.Key == keyMetadata+Response {
			m, refused = f.members()
		}
	})
	return m, cmp.Or(err, refused)
}

func (f *Frame) members() (m Members, err error) {
	f.skip(4) // the correlation ID
	addresses := map[int64]string{}
	for n := f.uint(4); n > 0 && f.err == nil; n-- {
		index, host := f.uint(2), f.string()
		addresses[index] = net.JoinHostPort(host, strconv.FormatInt(f.uint(4), 10))
	}
	f.skip(4) // the number of streams, which is 1
	f.skip(f.uint(2))
	if code := Code(f.uint(2)); code != codeOK {
		return m, code
	}
	m.Leader = addresses[f.uint(2)]
	for n := f.uint(4); n > 0 && f.err == nil; n-- {
		if address, ok := addresses[f.uint(2)]; ok {
			m.Replicas = append(m.Replicas, address)
		}
	}
	return m, nil
}
