package streamfront

import (
	"strconv"
	"time"
)

// RabbitMQ's defaults.
const (
	frameMax  = 1 << 20
	heartbeat = 60 // seconds
)

func (c *Conn) handshake(r request) {
	switch ok := r.response(codeOK); r.key {
	case keyProperties:
		r.properties()
		c.send(ok.Long(0))
	case keyMechanisms:
		c.send(appendText(ok.Long(1), "PLAIN"))
	case keyAuthenticate:
		r.text()       // the mechanism
		r.LongString() // the login
		c.send(ok)
		c.send(begin(keyTune).Long(frameMax).Long(heartbeat))
	default:
		r.text() // the vhost
		c.send(appendText(ok.Long(2), "advertised_host", host(c.node), "advertised_port", strconv.Itoa(port)))
	}
}

// tune starts the heartbeats. As in RabbitMQ, they are due every half
// interval in which nothing was sent, and two silent intervals end the connection.
func (c *Conn) tune(cmd command) {
	cmd.Long() // the frame size
	interval := time.Duration(cmd.Long()) * time.Second
	if interval == 0 {
		return
	}
	c.heartbeats = time.AfterFunc(interval/2, func() {
		c.front.do(func() {
			if c.dropped || time.Since(c.heardAt) > 2*interval {
				c.drop()
				return
			}
			if !c.sent {
				c.send(begin(keyHeartbeat))
			}
			c.sent = false
			c.heartbeats.Reset(interval / 2)
		})
	})
}

func (c *Conn) goodbye(r request) {
	r.Short() // a code
	r.text()  // and its reason
	c.send(r.response(codeOK))
	c.drop()
}
