package server

// An Observer follows the messages of a Server. Its methods are called with the
// Server's lock held, so they must not block or call the Server.
type Observer interface {
	// Accepts reports whether m should be confirmed although no queue takes it.
	// client is the name of the connection that publishes it.
	Accepts(client string, m Message) bool

	// Published is called for each message that is neither returned nor refused.
	// stream is the stream or super stream that it is addressed to, if any.
	Published(client string, m Message, stream string)

	// DeadLettered is called when the broker itself dead-letters m from a queue.
	DeadLettered(queue string, m Message)
}

// Observe sets the Server's one Observer.
func (s *Server) Observe(o Observer) { s.do(func() { s.observer = o }) }

func (m *message) snapshot() Message {
	return Message{Exchange: m.exchange, RoutingKey: m.keys[0], Properties: m.props, Body: m.body}
}

func (ch *channel) acceptsUnroutable(m *message) bool {
	return ch.server.observer != nil && ch.server.observer.Accepts(ch.conn.name, m.snapshot())
}

func (ch *channel) reportPublished(x *exchange, m *message) {
	s := ch.server
	if s.observer == nil {
		return
	}
	var name string
	if q := s.queues[m.keys[0]]; x.name == "" && q != nil && q.kind == stream {
		name = q.name
	} else if x.args.Get("x-super-stream").True() {
		name = x.name
	}
	s.observer.Published(ch.conn.name, m.snapshot(), name)
}
