package streamproto

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"
)

const pluginHint = "check that the node is up, that the plugin is on (rabbitmq-plugins enable rabbitmq_stream), " +
	"and that its port is open: 5552, or 5551 for TLS, which needs stream.listeners.ssl"

// Options are the settings of one connection.
type Options struct {
	// Name is how the broker's tools show it.
	Name string

	// Timeout is how long a read or a write may wait.
	Timeout time.Duration

	// Heartbeat, in whole seconds, is the longest that either side may send nothing. Zero means no limit.
	Heartbeat time.Duration

	// Lifetime closes the connection when it ends.
	Lifetime context.Context
}

// Dial connects and logs in. After it returns, ctx has no effect.
func Dial(ctx context.Context, node Node, opts Options) (*Conn, error) {
	limited, cancel := context.WithTimeout(ctx, 2*opts.Timeout)
	defer cancel()
	defer context.AfterFunc(opts.Lifetime, cancel)()
	user, password, err := node.Login(limited)
	if err != nil {
		return nil, err
	}
	socket, err := node.connect(limited, opts.Timeout)
	if err != nil {
		// Not wrapped, so that this deadline is not taken for the caller's.
		return nil, fmt.Errorf("%s; %s", err.Error(), pluginHint)
	}
	c := newConn(socket, opts.Timeout)
	if node.TLS != nil {
		c.socket.Conn = tls.Client(socket, node.TLSConfig())
	}
	closeSocket := func() { c.sayGoodbye(); _ = socket.Close() }
	stop := context.AfterFunc(opts.Lifetime, closeSocket)
	c.close = func() { stop(); closeSocket() }
	keep := context.AfterFunc(limited, c.close)
	if err = c.open(user, password, node.Vhost, opts); !keep() {
		err = ErrSilent
	}
	if err == nil {
		c.isOpen.Store(true)
		return c, nil
	}
	c.close()
	const shortestFrame = 8 // a proxy may accept for a closed port, and a TLS port refuses in 7 bytes
	if c.Received() < shortestFrame && !errors.As(err, new(*tls.CertificateVerificationError)) {
		err = fmt.Errorf("%w; %s", err, pluginHint)
	}
	return nil, err
}

func (n Node) connect(ctx context.Context, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if n.NetDial != nil {
		return n.NetDial(ctx, "tcp", n.Address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", n.Address)
}

func (c *Conn) open(user, password, vhost string, opts Options) error {
	_ = c.socket.SetReadDeadline(time.Now().Add(opts.Timeout)) // the first write reads too, for TLS
	login := "\x00" + user + "\x00" + password
	for _, cmd := range []Command{
		request(keyProperties).uint32(2).string("product").string("ackq").string("connection_name").string(opts.Name),
		request(keyMechanisms),
		append(request(keyAuthenticate).string("PLAIN").uint32(uint32(len(login))), login...),
	} {
		if err := c.Call(cmd, nil); err != nil {
			return err
		}
	}
	err := c.Await(keyTune, func(f *Frame) {
		if f.Key == keyTune {
			c.FrameMax = int(f.uint(4))
		}
	})
	if err != nil {
		return err
	}
	if err := c.Send(begin(keyTune + Response).uint32(uint32(c.FrameMax)).uint32(uint32(opts.Heartbeat / time.Second))); err != nil {
		return err
	}
	return c.Call(request(keyOpen).string(vhost), func(f *Frame) {
		if f.left == 0 {
			return
		}
		properties := map[string]string{}
		for n := f.uint(4); n > 0 && f.err == nil; n-- {
			name := f.string()
			properties[name] = f.string()
		}
		c.Advertised = net.JoinHostPort(properties["advertised_host"], properties["advertised_port"])
	})
}
