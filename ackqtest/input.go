package ackqtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

// senderName begins the name of the connection that publishes the inputs.
const senderName = "ackqtest inputs"

// An Input is a message for the service under test. Set one of Queue, Stream and Exchange.
// The service must declare it, or setup must.
type Input struct {
	// Message is what is published.
	Message envelope.Message

	// Queue, Stream and Exchange say where it goes. Stream can be a super stream.
	Queue, Stream, Exchange string

	// RoutingKey is the key on Exchange, or in Stream. For a partitioned queue, set Exchange to
	// its name and this to the key. With Queue, the key is the queue's name.
	RoutingKey string

	// After is when it is published, from the start of the run. With zero it is there before
	// the handlers start. Inputs with equal times keep their order.
	After time.Duration
}

func (in *Input) check(sim *Simulation) error {
	switch name := in.Queue + in.Stream + in.Exchange; {
	case name == "" || name != cmp.Or(in.Queue, in.Stream, in.Exchange):
		return errors.New("set exactly one of Queue, Stream and Exchange")
	case in.Queue != "" && in.RoutingKey != "":
		return errors.New("a message for a Queue has that name as its RoutingKey; remove the key, or set Exchange instead")
	case in.After < 0:
		return errors.New("its After is negative; 0 means at the start")
	case sim.StopAfter > 0 && in.After >= sim.StopAfter:
		return fmt.Errorf("it comes after %v, when the service has stopped; raise Simulation.StopAfter", in.After)
	case sim.TimeLimit > 0 && in.After >= sim.TimeLimit:
		return fmt.Errorf("it comes after %v, which is beyond the limit; raise Simulation.TimeLimit", in.After)
	}
	return nil
}

func (in *Input) destination() string {
	switch {
	case in.Queue != "":
		return fmt.Sprintf("queue %q", in.Queue)
	case in.Stream != "":
		return fmt.Sprintf("stream %q", in.Stream)
	}
	return fmt.Sprintf("exchange %q with key %q", in.Exchange, in.RoutingKey)
}

// send publishes inputs. It uses a connection of its own, which the service's hooks do not
// see, and closes it, since the heartbeats of an idle one would slow a long run.
func send(ctx context.Context, b *Broker, inputs []Input) error {
	conn, err := broker.Dialer{NetDial: b.NetDial, Name: senderName, Logger: slog.New(slog.DiscardHandler)}.Dial(ctx, b.URL)
	if err != nil {
		return err
	}
	defer conn.Close()
	outlets := map[[2]string]outlet{}
	for _, in := range inputs {
		key := cmp.Or(in.Queue, in.RoutingKey)
		if in.Queue != "" && b.queuesOf(in.Queue)[0] != in.Queue {
			in.Queue, in.Exchange, in.RoutingKey = "", in.Queue, key
		}
		to := [2]string{in.Stream, in.Exchange}
		if outlets[to] == nil {
			outlets[to], err = in.open(ctx, conn, b.partitions(in.Exchange))
		}
		if err == nil {
			err = outlets[to].Publish(ctx, key, in.Message)
		}
		if err != nil {
			return fmt.Errorf("the input for %s: %w", in.destination(), err)
		}
	}
	return nil
}

// An outlet is a publisher.Publisher or a stream.Publisher.
type outlet interface {
	Publish(ctx context.Context, key string, m envelope.Message) error
}

func (in *Input) open(ctx context.Context, conn *broker.Conn, partitions int) (outlet, error) {
	if in.Stream != "" {
		return stream.NewPublisher(ctx, conn, stream.PublisherConfig{Stream: in.Stream, NoDeclare: true})
	}
	return publisher.New(ctx, conn, publisher.Config{Exchange: in.Exchange, Partitions: partitions})
}
