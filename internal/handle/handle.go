// Package handle holds the fields of broker.Conn. So ackq's other packages can
// reach them, and they are still no part of that type's API.
package handle

import (
	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// Conn is the underlying type of broker.Conn.
type Conn fields

type fields = struct {
	link     *link.Conn
	declarer *topology.Declarer
	levels   *delay.Levels
}

// New returns the Conn for c.
func New(c *link.Conn) *Conn {
	declarer := &topology.Declarer{Log: c.Log}
	return &Conn{c, declarer, delay.NewLevels(c, declarer)}
}

// Link returns the connection of a *broker.Conn.
func Link[C ~fields](c *C) *link.Conn { return fields(*c).link }

// Declarer returns what a *broker.Conn declares with.
func Declarer[C ~fields](c *C) *topology.Declarer { return fields(*c).declarer }

// Levels returns the shared delay queues of a *broker.Conn.
func Levels[C ~fields](c *C) *delay.Levels { return fields(*c).levels }
