package integration_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/acking"
	"github.com/ackq/ackq/cloudevent"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
)

// bindTopic declares a topic exchange, and binds queue to it.
func bindTopic(b *bed, exchange, queue, pattern string) {
	b.t.Helper()
	ch := mq.Channel(b.t)
	b.must(ch.ExchangeDeclare(exchange, "topic", true, false, false, false, nil))
	b.must(ch.QueueBind(queue, pattern, exchange, false, nil))
}

func TestMuxRoutesAgainAfterAReplayAndARetry(t *testing.T) {
	eachBed(t, func(t *testing.T, b *bed) {
		var mux envelope.Mux
		b.cfg.Retry = every(50*time.Millisecond, 2)
		b.run(mux.Serve)
		exchange := mq.Exchange(t)
		bindTopic(b, exchange, b.queue, "#")
		mq.Publish(t, exchange, "order.paid.eu", amqp.Publishing{MessageId: "key"})
		mq.Publish(t, exchange, "other",
			amqp.Publishing{MessageId: "type", Type: "welcome"},
			amqp.Publishing{MessageId: "header", Headers: amqp.Table{"v": int8(2)}},
			amqp.Publishing{MessageId: "header", Headers: amqp.Table{"v": []byte("2")}})

		b.holds(b.dlq, 4)
		dead, err := dlx.New(b.ctx, b.conn, dlx.Config{Queue: b.queue})
		b.must(err)
		for l, err := range dead.Browse(b.ctx, dlx.Filter{}) {
			if b.must(err); !strings.Contains(l.Error, envelope.ErrNoRoute.Error()) || l.ID == "type" && !strings.Contains(l.Error, `unknown type "welcome"`) {
				t.Errorf("%s was parked with %q", l.ID, l.Error)
			}
		}

		var handled journal[[2]string]
		route := func(name string) envelope.Handler {
			return func(_ context.Context, e *envelope.Envelope) error {
				if handled.add([2]string{name, e.ID}); e.Attempt == 1 {
					return errBoom
				}
				return e.Ack()
			}
		}
		mux.HandleType("welcome", route("type"))
		mux.HandleHeader("v", "2", route("header"))
		mux.HandleRoutingKey("order.*.eu", route("key"))
		_, err = dead.Replay(b.ctx, dlx.Filter{})
		b.must(err)
		for _, got := range handled.wait(t, 8) {
			if got[0] != got[1] {
				t.Errorf("%s went to %s", got[1], got[0])
			}
		}
	})
}

func TestMuxMatchesAsATopicExchangeDoes(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	exchange := mq.Exchange(t)
	keys := []string{"", ".", "a", "a.", ".a", "a.b", "a..b", "a.b.a.b", "b.a", "*", "#", "a*"}
	matched := map[string][]string{} // by queue
	for _, pattern := range []string{"", "#", "*", "*.*", "a.#", "#.a.b", "a.*.b", "*.#.*", "#.#", "a*"} {
		queue := mq.Queue(t)
		mq.Declare(t, queue, "classic", nil)
		bindTopic(b, exchange, queue, pattern)
		var mux envelope.Mux
		mux.HandleRoutingKey(pattern, func(_ context.Context, e *envelope.Envelope) error {
			matched[queue] = append(matched[queue], e.RoutingKey)
			return nil
		})
		for _, key := range keys {
			b.must(mux.Serve(b.ctx, &envelope.Envelope{RoutingKey: key}))
		}
	}
	for _, key := range keys {
		mq.Publish(t, exchange, key, amqp.Publishing{})
	}
	for queue, want := range matched {
		var got []string
		for _, d := range mq.Take(t, queue, mq.Ready(t, queue)) {
			got = append(got, d.RoutingKey)
		}
		if !slices.Equal(slices.Compact(got), want) {
			t.Errorf("the broker matched %q, and the Mux %q", got, want)
		}
	}
}

func TestAutoModeLogsWhatCannotBeRouted(t *testing.T) {
	t.Parallel()
	b := newBed(t, "classic")
	b.cfg.Acking = acking.Auto
	var mux envelope.Mux
	b.await(b.run(cloudevent.RouteByType(mux.Serve)).Consumer, health.Subscribed)
	mq.Publish(t, "", b.queue, amqp.Publishing{Type: "invoice"}, amqp.Publishing{ContentType: "application/cloudevents+json"})
	b.logged(fmt.Sprint(envelope.ErrNoRoute, ": unknown type"))
	b.logged(cloudevent.ErrInvalid.Error())
}
