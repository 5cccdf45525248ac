package publisher_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/publisher"
)

func ExamplePublisher_Flush() {
	ctx, _, conn, stop := start()
	defer stop()
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)

	for i := range 1000 {
		_, err := pub.Send(ctx, "payments", envelope.Message{Body: fmt.Append(nil, i)})
		check(err)
	}
	fmt.Println(pub.Flush(ctx)) // nil: all 1000 are confirmed

	_, err = pub.Send(ctx, "no-such-queue", envelope.Message{})
	check(err)
	fmt.Println(errors.Is(pub.Flush(ctx), publisher.ErrUnroutable))
	// Output:
	// <nil>
	// true
}

func ExampleReceipt_Done() {
	ctx, _, conn, stop := start()
	defer stop()
	pub, err := publisher.New(ctx, conn, publisher.Config{})
	check(err)
	receipt, err := pub.Send(ctx, "payments", envelope.Message{ID: "order-42"})
	check(err)

	select {
	case <-receipt.Done():
		fmt.Println(receipt.ID(), receipt.Wait(ctx)) // Wait returns at once
	case <-time.After(10 * time.Second):
		fmt.Println("still in flight")
	}
	// Output: order-42 <nil>
}

// A fixture is a Publisher and a broker with the queue "q", on virtual time.
type fixture struct {
	*publisher.Publisher
	ctx    context.Context
	broker *ackqtest.Broker
}

func withFixture(t *testing.T, test func(*testing.T, fixture)) {
	bubble.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		b := ackqtest.NewInMemoryBroker()
		defer b.Close()
		conn, err := broker.Dialer{NetDial: b.NetDial, Logger: slog.New(slog.DiscardHandler)}.Dial(ctx, b.URL)
		check(err)
		defer conn.Close()
		check(conn.DeclareQueue(ctx, "q", broker.QueueOptions{}))
		pub, err := publisher.New(ctx, conn, publisher.Config{})
		check(err)
		test(t, fixture{pub, ctx, b})
	})
}

func (f fixture) send(key, id string) *publisher.Receipt {
	r, err := f.Send(f.ctx, key, envelope.Message{ID: id})
	check(err)
	return r
}

func wantError(t *testing.T, err, want error, text string) {
	t.Helper()
	if !errors.Is(err, want) || !strings.Contains(fmt.Sprint(err), text) {
		t.Fatalf("got %v, want %v with %q", err, want, text)
	}
}

func TestFlushReportsEachFailedSendOnce(t *testing.T) {
	withFixture(t, func(t *testing.T, f fixture) {
		wantError(t, f.Flush(f.ctx), nil, "")
		<-f.send("missing", "a").Done() // it fails before the call
		f.send("q", "b")
		f.send("missing", "c")
		wantError(t, f.Flush(f.ctx), publisher.ErrUnroutable, `2 messages failed; the first was message "a"`)

		wantError(t, f.Publish(f.ctx, "missing", envelope.Message{}), publisher.ErrUnroutable, "")
		f.send("q", "d")
		wantError(t, f.Flush(f.ctx), nil, "")
	})
}

func TestFlushThatTimesOutLeavesFailuresForTheNext(t *testing.T) {
	withFixture(t, func(t *testing.T, f fixture) {
		<-f.send("missing", "a").Done()
		f.broker.BlockPublishers(true)
		r := f.send("q", "b")
		short, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		err := f.Flush(short)
		wantError(t, err, publisher.ErrUnconfirmed, "1 in flight at Flush")
		wantError(t, err, context.DeadlineExceeded, "")
		select {
		case <-r.Done():
			t.Fatal("Done is closed before the outcome")
		default:
		}

		f.broker.BlockPublishers(false)
		wantError(t, f.Flush(f.ctx), publisher.ErrUnroutable, `message "a"`)
		wantError(t, r.Wait(short), nil, "")
	})
}

func TestFlushAroundClose(t *testing.T) {
	withFixture(t, func(t *testing.T, f fixture) {
		f.send("missing", "a")
		wantError(t, f.Close(f.ctx), nil, "")
		wantError(t, f.Flush(f.ctx), publisher.ErrUnroutable, `message "a"`)
		wantError(t, f.Flush(f.ctx), nil, "")
	})
	withFixture(t, func(t *testing.T, f fixture) {
		f.broker.BlockPublishers(true)
		f.send("q", "a")
		flushed := make(chan error)
		go func() { flushed <- f.Flush(f.ctx) }()
		synctest.Wait()
		short, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		wantError(t, f.Close(short), publisher.ErrUnconfirmed, "")
		wantError(t, <-flushed, publisher.ErrUnconfirmed, "closed first")
		wantError(t, f.Flush(f.ctx), publisher.ErrUnconfirmed, "closed first")
	})
}
