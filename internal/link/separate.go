package link

import "context"

// WithSeparateConnection runs f on a separate connection. Use it for a call that may make the broker
// close the connection. The connection closes when ctx ends.
func (c *Conn) WithSeparateConnection(ctx context.Context, f func(*Session) error) error {
	const role = "look-up"
	l := newLink(c, role)
	s, err := l.connect(ctx)
	if err != nil {
		return err
	}
	s.channels = l.budget.begin(int(s.conn.Config.ChannelMax))
	defer l.budget.end()
	defer s.close()
	defer context.AfterFunc(ctx, s.close)()
	return f(s)
}

// FailsOnCompressed reports whether the broker closes the connection when a
// subscription to a stream reaches a compressed batch. Later versions skip the batch.
func (s *Session) FailsOnCompressed() bool { return s.isVersion3() }
