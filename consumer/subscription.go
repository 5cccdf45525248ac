package consumer

import "fmt"

func (ch *channel) begin() error {
	if ch.c.auto {
		return ch.beginAuto()
	}
	if err := ch.qos(ch.window); err != nil {
		return err
	}
	return ch.consume()
}

// nextTag never repeats, since the broker miscounts the window of a reused tag.
// It is padded because the broker hands messages back in the tags' order.
func (ch *channel) nextTag() string {
	ch.tags++
	return fmt.Sprintf("ackq-%08d", ch.tags)
}

func (ch *channel) consume() error {
	ch.tag = ch.nextTag()
	ch.mu.Lock()
	ch.floor = ch.ledger.Last()
	ch.mu.Unlock()
	noAck := ch.c.auto && ch.intake.window == 0
	deliveries, err := ch.amqp.Consume(ch.queue.Name, ch.tag, noAck, false, false, false, ch.consumeArgs())
	if err != nil {
		return fmt.Errorf("consume: %w", err)
	}
	ch.ended = make(chan struct{})
	go ch.receive(deliveries, ch.ended)
	return nil
}

// cancel ends the subscription, if any, and waits for its last delivery.
func (ch *channel) cancel() error {
	if ch.ended == nil {
		return nil
	}
	if err := ch.amqp.Cancel(ch.tag, false); err != nil {
		return err
	}
	<-ch.ended
	ch.ended = nil
	return nil
}
