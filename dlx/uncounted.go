package dlx

import amqp "github.com/rabbitmq/amqp091-go"

// RabbitMQ 4.2.6 and 4.3.0 let a user read a queue and yet refuse to count it. The
// answer to a basic.get has the count too, so a reader starts with one of those.

// takeOne returns a window of one letter, or nil if none waits. It learns how many are left.
func (r *reader) takeOne() (*window, error) {
	if len(r.channels) == 0 || !r.renewing { // the letters that wait for a copy are acked on the last channel
		if err := r.addChannel(); err != nil {
			return nil, err
		}
	}
	r.window.reset()
	d, ok, err := r.channel().get(r.queue)
	if err != nil || !ok {
		r.remaining = 0
		return nil, err
	}
	r.add(d)
	r.remaining = min(r.remaining, int(d.MessageCount))
	return &r.window, nil
}

// get takes a letter without a subscription. It marks the channel as full, since a
// close would not requeue this letter in order with others.
func (c *readChannel) get(queue string) (d amqp.Delivery, ok bool, err error) {
	if d, ok, err = c.ch.Get(queue, false); ok {
		c.unacked++
		c.windows = maxChannelWindows
	}
	return d, ok, c.withCause(err)
}

// waiting returns how many letters wait, or 0 if the user may not count them.
func (r *reader) waiting() (int, error) {
	if r.cannotCount {
		return 0, nil
	}
	return ready(r.channel().ch, r.queue)
}
