package topology

import amqp "github.com/rabbitmq/amqp091-go"

// BindAutoDelete declares a direct exchange that the broker deletes with its last binding, and binds queue to it with keys.
//
// If the exchange is deleted during a bind, RabbitMQ 4.2 can keep that binding and never route by it.
// So a first binding only keeps the exchange from being deleted while the real ones are made.
func BindAutoDelete(ch *amqp.Channel, queue, exchange string, keys ...string) error {
	const hold = "hold" // nobody publishes to it
	for _, some := range [][]string{{hold}, keys} {
		if err := ch.ExchangeDeclare(exchange, amqp.ExchangeDirect, false, true, false, false, nil); err != nil {
			return err
		}
		for _, key := range some {
			if err := ch.QueueBind(queue, key, exchange, false, nil); err != nil {
				return err
			}
		}
	}
	return ch.QueueUnbind(queue, hold, exchange, nil)
}
