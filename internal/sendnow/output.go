package sendnow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/delay"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/topology"
)

var errNoWrite = errors.New(`the user may not publish to a queue; grant it write permission on "amq.default"`)

// An output publishes the copies and the notes of a call.
type output struct {
	pipe        *pipe.Pipe
	reservation *link.Reservation
	ctx         context.Context // ends when the call is aborted, or the broker blocks publishing
	cancel      context.CancelCauseFunc
}

// openOutput returns an output that lasts as long as work, once the broker has shown that it takes messages.
func openOutput(ctx, work context.Context, conn *link.Conn) (*output, error) {
	reservation, err := conn.Reserve(ctx, link.Need{Publish: 1})
	if err != nil {
		return nil, err
	}
	o := &output{pipe: pipe.New(conn, maxBatch), reservation: reservation}
	o.ctx, o.cancel = context.WithCancelCause(work)
	go o.watch(conn)
	if err := o.probe(ctx); err != nil {
		o.cancel(nil)
		o.close()
		return nil, err
	}
	return o, nil
}

// probe publishes a message that goes to no queue. The broker reports an alarm only to a connection that publishes.
func (o *output) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	defer context.AfterFunc(o.ctx, cancel)()
	err := o.pipe.Publish(ctx, &pipe.Item{Key: delay.Shared + ".send.probe", Message: amqp.Publishing{Body: []byte{0}}})
	if topology.AccessRefused(err) {
		return fmt.Errorf("%w: %w", errNoWrite, err)
	} else if err != nil {
		return cmp.Or(o.err(), fmt.Errorf("cannot publish, so no retry was sent: %w", err))
	}
	return nil
}

// watch ends o.ctx if the broker blocks publishing.
func (o *output) watch(conn *link.Conn) {
	for link.Sleep(o.ctx, 50*time.Millisecond) {
		if why := conn.Publish.State().Blocked; why != "" {
			o.cancel(fmt.Errorf("%w: %s; clear that alarm, and run this again", link.ErrBlocked, why))
		}
	}
}

// err returns why nothing can be published, or nil.
func (o *output) err() error { return context.Cause(o.ctx) }

// publish returns the retries whose copies are confirmed, and why the first of the others is not.
// It calls alive for each result.
func (o *output) publish(batch []*retry, alive func()) (confirmed []*retry, err error) {
	items := make([]*pipe.Item, 0, len(batch))
	for _, r := range batch {
		it := &pipe.Item{Key: r.Queue, Mandatory: true, Message: r.message}
		if err = o.pipe.Send(o.ctx, it); err != nil {
			break
		}
		items = append(items, it)
	}
	for i, it := range items {
		if itemErr := o.pipe.Wait(o.ctx, it); itemErr == nil {
			confirmed = append(confirmed, batch[i])
		} else if err == nil {
			err = explainPublish(it.Key, itemErr)
		}
		alive()
	}
	if err != nil {
		err = cmp.Or(o.err(), err)
	}
	return confirmed, err
}

func explainPublish(queue string, err error) error {
	switch {
	case topology.AccessRefused(err):
		return fmt.Errorf("%w: %w", errNoWrite, err)
	case errors.Is(err, pipe.ErrUnroutable):
		return fmt.Errorf("the queue %q does not exist; declare it, and run this again: %w", queue, pipe.ErrUnroutable)
	case errors.Is(err, pipe.ErrRefused) && link.Code(err) == 0:
		return fmt.Errorf("the queue %q is full or unavailable; make room in it, and run this again: %w", queue, pipe.ErrRefused)
	}
	return fmt.Errorf("send a retry to %q: %w", queue, err)
}

// noteSent takes retries out of their queue's count. If that fails, they are counted until they would have been due.
func (o *output) noteSent(retries []*retry) {
	sent := make([]delay.SentRetry, len(retries))
	for i, r := range retries {
		sent[i] = r.SentRetry
	}
	delay.NoteSent(sent, func(queue string, m amqp.Publishing) { _ = o.pipe.Send(o.ctx, &pipe.Item{Key: queue, Message: m}) })
}

// close waits for the notes, so that the next count has them.
func (o *output) close() {
	ctx, cancel := context.WithTimeout(o.ctx, stallTimeout)
	defer cancel()
	_ = o.pipe.Close(ctx)
	o.pipe.Abort()
	o.cancel(nil)
	o.reservation.Release()
}
