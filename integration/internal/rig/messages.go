package rig

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Publish sends messages as they are, in order, with the raw client. It fails
// the test unless the broker routes and confirms them all.
func (r *Rig) Publish(t testing.TB, exchange, key string, messages ...amqp.Publishing) {
	t.Helper()
	conn := r.dial(t)
	defer closeConn(conn)
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	// Only a close unblocks a publish that is stuck on a full socket.
	defer context.AfterFunc(ctx, func() { closeConn(conn) })()

	ch := openChannel(t, conn)
	must(t, "select confirms", ch.Confirm(false))
	returns := ch.NotifyReturn(make(chan amqp.Return, len(messages)))
	confirms := make([]*amqp.DeferredConfirmation, len(messages))
	for i, m := range messages {
		var err error
		confirms[i], err = ch.PublishWithDeferredConfirm(exchange, key, true, false, m)
		must(t, "publish", err)
	}
	for i, confirm := range confirms {
		if acked, err := confirm.WaitContext(ctx); !acked {
			t.Fatalf("message %d to exchange %q, key %q was not confirmed (channel closed: %t, wait: %v)",
				i, exchange, key, ch.IsClosed(), err)
		}
	}
	if n := len(returns); n > 0 {
		t.Fatalf("%d messages to exchange %q, key %q reached no queue", n, exchange, key)
	}
}

// Fill publishes n persistent messages straight to a queue and returns their
// IDs, in order. They are unique across calls, and each body is its ID.
func (r *Rig) Fill(t testing.TB, queue string, n int) []string {
	t.Helper()
	batch := randomSuffix()
	ids := make([]string, n)
	messages := make([]amqp.Publishing, n)
	for i := range n {
		ids[i] = fmt.Sprintf("%s-%06d", batch, i)
		messages[i] = amqp.Publishing{MessageId: ids[i], Body: []byte(ids[i]), DeliveryMode: amqp.Persistent}
	}
	r.Publish(t, "", queue, messages...)
	return ids
}

// Take waits for the next n messages of a queue, from 1 to 65535, and removes
// them. It never touches the messages behind them.
func (r *Rig) Take(t testing.TB, queue string, n int) []amqp.Delivery {
	t.Helper()
	if n < 1 || n > math.MaxUint16 {
		t.Fatalf("cannot take %d messages in one prefetch window", n)
	}
	conn := r.dial(t)
	defer closeConn(conn)
	ch := openChannel(t, conn)
	must(t, "set the prefetch", ch.Qos(n, 0, false))
	const tag = "rig"
	deliveries, err := ch.Consume(queue, tag, false, false, false, false, nil)
	must(t, "consume "+queue, err)

	taken := make([]amqp.Delivery, 0, n)
	for timeout := time.After(Timeout); len(taken) < n; {
		select {
		case d, ok := <-deliveries:
			if !ok {
				t.Fatalf("the subscription to %s ended after %d of %d messages", queue, len(taken), n)
			}
			taken = append(taken, d)
		case <-timeout:
			t.Fatalf("%s gave %d of %d messages in %v", queue, len(taken), n, Timeout)
		}
	}
	// Cancel while the window is full, so that nothing more is sent. Then ack with
	// one frame, since a quorum queue loses a burst of acks at a close.
	must(t, "cancel", ch.Cancel(tag, false))
	must(t, "ack", taken[n-1].Ack(true))
	must(t, "close the channel", ch.Close())
	return taken
}
