package dlx

import amqp "github.com/rabbitmq/amqp091-go"

// RabbitMQ 4.2.6 and 4.3.0 let a user read a queue and yet refuse to count it. The
// answer to a basic.get has the count too, so a reader starts with one of those.

// takeOne returns a window of one letter, or nil if none waits. It learns how many are left.
func (r *reader) takeOne() (*window, error) {
	if len(r.lanes) == 0 || !r.renewing { // the letters that wait for a copy are acked on the last lane
		if err := r.addLane(); err != nil {
			return nil, err
		}
	}
	r.window.reset()
	d, ok, err := r.lane().get(r.queue)
	if err != nil || !ok {
		r.left = 0
		return nil, err
	}
	r.add(d)
	r.left = min(r.left, int(d.MessageCount))
	return &r.window, nil
}

// get takes a letter without a subscription. That fills the lane, which could
// not hand it back in order with others.
func (l *lane) get(queue string) (d amqp.Delivery, ok bool, err error) {
	if d, ok, err = l.ch.Get(queue, false); ok {
		l.held++
		l.windows = laneWindows
	}
	return d, ok, l.why(err)
}

// waiting returns how many letters wait, or 0 if the broker will not say.
func (r *reader) waiting() (int, error) {
	if r.uncounted {
		return 0, nil
	}
	return ready(r.lane().ch, r.queue)
}
