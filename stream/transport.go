package stream

import (
	"context"
	"errors"
	"fmt"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/transport"
)

// A Transport moves a stream's messages some other way than over AMQP. Get one from native.Dial.
// It has no methods to call or to implement.
type Transport interface{ transport.Holder }

// openTransport returns what is behind t, or nil for AMQP, and the Session that it was checked against.
func openTransport(ctx context.Context, conn *link.Conn, t Transport) (transport.Transport, *link.Session, error) {
	if t == nil {
		return nil, nil, nil
	}
	inner := transport.Of(t)
	if inner == nil {
		return nil, nil, errors.New("the Transport is not connected; get one from native.Dial, or leave the field unset")
	} else if err := context.Cause(inner.Context()); err != nil {
		return nil, nil, err
	}
	s, err := conn.Consume.Session(ctx)
	if err == nil && s.Vhost() != inner.Vhost() {
		err = fmt.Errorf("the Transport is in vhost %q and the Conn in %q; give both URLs the same", inner.Vhost(), s.Vhost())
	}
	return inner, s, err
}

// stopWithTransport shuts the Reader down when its Transport is closed.
func (r *Reader) stopWithTransport() {
	if r.transport != nil {
		closed := r.transport.Context()
		stop := context.AfterFunc(closed, func() { r.runner.Stop(context.Cause(closed)) })
		context.AfterFunc(r.runner.Closing(), func() { stop() })
	}
}
