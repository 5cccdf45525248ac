package pipe

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/ackq/ackq/internal/bubble"
)

// manualPipe returns a Pipe with no goroutine, as if that were stuck in a write.
// The test gives the Items their results.
func manualPipe(t *testing.T) *Pipe {
	p := &Pipe{limit: 8, capacity: semaphore.NewWeighted(8), started: true}
	p.ctx, p.abort = context.WithCancelCause(t.Context())
	p.accepting, p.stopAccepting = context.WithCancelCause(p.ctx)
	return p
}

func item(id string) *Item {
	return &Item{Key: "q", Mandatory: true, Message: amqp.Publishing{MessageId: id}}
}

func send(t *testing.T, p *Pipe, it *Item) *Item {
	t.Helper()
	wantError(t, p.Send(t.Context(), it), nil, "")
	return it
}

func wantError(t *testing.T, err, want error, text string) {
	t.Helper()
	if !errors.Is(err, want) || !strings.Contains(fmt.Sprint(err), text) {
		t.Fatalf("got %v, want %v with %q", err, want, text)
	}
}

// blocked starts call, and fails unless it blocks.
func blocked(t *testing.T, call func(context.Context) error) <-chan error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- call(t.Context()) }()
	if synctest.Wait(); len(result) > 0 {
		t.Fatalf("it returned %v, and should wait", <-result)
	}
	return result
}

func TestFlushIgnoresLaterItems(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := manualPipe(t)
		early := send(t, p, item("early"))
		flushed := blocked(t, p.Flush)
		failing, slow := send(t, p, item("failing")), send(t, p, item("slow"))
		p.Resolve(ErrRefused, failing)
		if synctest.Wait(); len(flushed) > 0 {
			t.Fatal("the result of a later Item ended the Flush")
		}
		p.Resolve(nil, early)
		wantError(t, <-flushed, nil, "")

		p.Resolve(nil, slow)
		wantError(t, p.Flush(t.Context()), ErrRefused, `message "failing"`)
		if len(p.flushes) > 0 {
			t.Error("a Flush that has returned is still listed")
		}
	})
}

func TestOverlappingFlushesBothReportAFailure(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := manualPipe(t)
		a, b := send(t, p, item("a")), send(t, p, item("b"))
		first := blocked(t, p.Flush)
		p.Resolve(ErrRefused, a)
		c := send(t, p, item("c"))
		second := blocked(t, p.Flush)
		p.Resolve(ErrUnroutable, c)
		p.Resolve(nil, b)
		wantError(t, <-first, ErrRefused, `message "a"`)
		wantError(t, <-second, ErrRefused, "2 messages failed")
		wantError(t, p.Flush(t.Context()), nil, "")
	})
}

func TestNotifyDoneDoesNotNeedThePipesGoroutine(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		p := manualPipe(t)
		confirmed, before, after := send(t, p, item("a")), send(t, p, item("b")), send(t, p, item("c"))
		p.NotifyDone(confirmed)
		done := p.NotifyDone(before)
		if p.Resolve(nil, confirmed); len(p.notify) != 1 {
			t.Errorf("%d Items are listed, want 1", len(p.notify))
		}
		p.Abort()
		<-done
		<-p.NotifyDone(after)
		<-p.NotifyDone(confirmed)
		p.Resolve(nil, before) // too late to change the result
		wantError(t, before.Err(), ErrUnconfirmed, "closed first")
		wantError(t, after.Err(), ErrUnconfirmed, "closed first")
		wantError(t, confirmed.Err(), nil, "")
	})
}
