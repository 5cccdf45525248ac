package server

import (
	"strings"
	"time"

	"github.com/ackq/ackq/internal/wire"
)

func (c *conn) start() {
	var capabilities wire.Table
	for _, name := range []string{
		"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify",
		"connection.blocked", "consumer_priorities", "authentication_failure_close", "per_consumer_qos",
	} {
		capabilities = capabilities.With(name, wire.Bool(true))
	}
	properties := wire.Table{}.
		With("capabilities", capabilities.Value()).
		With("product", wire.String("ackqtest")).
		With("version", wire.String(c.server.version.String())). // the RabbitMQ that it follows
		With("platform", wire.String("Go")).
		With("information", wire.String("For tests and demos only: it keeps nothing on disk"))
	c.send(0, wire.ConnectionStart.Begin().Octet(0).Octet(9).Table(properties).LongString("PLAIN AMQPLAIN").LongString("en_US"))
}

// handshake takes the step that was expected.
func (c *conn) handshake(d *wire.Decoder) *amqpError {
	switch c.expect {
	case wire.ConnectionStart.Ok():
		return c.login(d)
	case wire.ConnectionTune.Ok():
		return c.tune(d)
	}
	name := d.ShortString()
	d.ShortString() // reserved
	d.Octet()
	if f := malformed(d.End()); f != nil {
		return f
	}
	if name != c.server.vhost {
		return amqpErrorf(notAllowed, "vhost %s not found", name)
	}
	c.expect = 0
	c.send(0, wire.ConnectionOpen.Ok().Begin().ShortString(""))
	return nil
}

func (c *conn) login(d *wire.Decoder) *amqpError {
	properties, mechanism, response := d.Table(), d.ShortString(), d.LongString()
	d.ShortString() // locale
	if f := malformed(d.End()); f != nil {
		return f
	}
	c.capabilities = properties.Get("capabilities").Table()
	c.name, _ = properties.Get("connection_name").Text()

	var user, password string
	switch mechanism {
	case "PLAIN":
		if parts := strings.Split(response, "\x00"); len(parts) == 3 {
			user, password = parts[1], parts[2]
		}
	case "AMQPLAIN":
		fields := wire.Value{Type: 'F', Data: []byte(response)}.Table()
		user, _ = fields.Get("LOGIN").Text()
		password, _ = fields.Get("PASSWORD").Text()
	default:
		return unsupported("the login mechanism " + mechanism)
	}
	switch {
	case user == User && password == Password:
		c.expect = wire.ConnectionTune.Ok()
		c.send(0, wire.ConnectionTune.Begin().Short(channelMax).Long(frameMax).Short(heartbeat))
	case c.capabilities.Get("authentication_failure_close").True():
		return amqpErrorf(accessRefused, "Login was refused using authentication mechanism %s. For details see the broker logfile.", mechanism)
	default:
		c.drop()
	}
	return nil
}

func (c *conn) tune(d *wire.Decoder) *amqpError {
	channels, frame, seconds := d.Short(), d.Long(), d.Short()
	switch {
	case d.End() != nil:
		return malformed(d.End())
	case frame == 0 || frame > frameMax:
		return amqpErrorf(notAllowed, "negotiated frame_max = %d is higher than the maximum allowed value (%d)", frame, frameMax)
	case frame < handshakeFrame:
		return amqpErrorf(notAllowed, "negotiated frame_max = %d is lower than the minimum allowed value (%d)", frame, handshakeFrame)
	case channels == 0 || channels > channelMax:
		return amqpErrorf(notAllowed, "negotiated channel_max = %d is higher than the maximum allowed value (%d)", channels, channelMax)
	}
	interval := time.Duration(seconds) * time.Second
	c.expect, c.channelMax, c.frameMax = wire.ConnectionOpen, channels, int(frame)
	c.heartbeatTimeout, c.out.heartbeat = 2*interval, interval/2
	return nil
}
