package integration_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

func TestFlushAndDoneWaitForConfirms(t *testing.T) {
	t.Parallel()
	f := pubSetup(t, "quorum", publisher.Config{})
	ctx := dialCtx(t, rig.Timeout)

	f.proxy.Stall(proxy.ToClient)
	lost := f.send(t, mq.Queue(t), envelope.Message{ID: "lost"})
	var ids []string
	for i := range 20 {
		ids = append(ids, strconv.Itoa(i))
		f.send(t, f.queue, envelope.Message{ID: ids[i]})
	}
	f.written(t, len(ids)+1)
	err := f.Flush(dialCtx(t, 20*time.Millisecond))
	pubWant(t, err, publisher.ErrUnconfirmed)
	select {
	case <-lost.Done():
		t.Fatal("Done is closed before the broker's answer has arrived")
	default:
	}

	f.proxy.Resume()
	pubWant(t, f.Flush(ctx), publisher.ErrUnroutable)
	select {
	case <-lost.Done():
	default:
		t.Fatal("Done is open after Flush")
	}
	ended, cancel := context.WithCancel(ctx)
	cancel()
	pubWant(t, lost.Wait(ended), publisher.ErrUnroutable)

	f.send(t, f.queue, envelope.Message{ID: "last"})
	pubWant(t, f.Flush(ctx), nil)
	pubWantIDs(t, f.queue, append(ids, "last")...)

	appender, err := stream.NewPublisher(ctx, f.conn, stream.PublisherConfig{Stream: mq.Queue(t)})
	dialMust(t, err)
	appended, err := appender.Send(ctx, "", envelope.Message{})
	dialMust(t, err)
	pubWant(t, appender.Flush(ctx), nil)
	pubWant(t, appended.Wait(ended), nil)
}
