package remote

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// maxReplies is how many answers may wait to be sent. More are dropped.
const maxReplies = 16

// answer does what d asks, and queues the reply. It ignores a question that it does not know.
func (w *Worker) answer(d *amqp.Delivery) {
	var a answer
	switch question(d.Type) {
	case askRetry:
		a.Woken = w.waits.EndAll(w.runner.Scheduler)
		w.cfg.Log.Info("an operator has ended the waits for a retry", "messages", a.Woken)
	case askReport:
	default:
		return
	}
	status := w.runner.Status()
	a.Report = NewReport(status)
	if a.Report.ID, a.Report.Started = w.id, w.started.UTC(); status.Group == nil && w.cfg.Partitions != nil {
		a.Report.Partitions = w.cfg.Partitions()
	}
	select {
	case w.replies <- newReply(d, a):
	default:
	}
}

// sendReplies uses the publishing socket, and a goroutine of its own, so that a memory alarm holds up neither acks nor a pause.
func (w *Worker) sendReplies(ctx context.Context) {
	var out replyChannel
	defer out.close()
	for {
		select {
		case r := <-w.replies:
			s, err := w.cfg.Conn.Publish.Session(ctx)
			if err != nil {
				return
			}
			if err = out.send(s, w.names.Workers, r); err == nil {
				w.replyErr.Store(nil)
			} else if !s.Lost() && !topology.Missing(err) && ctx.Err() == nil { // those end without help
				w.fail(&w.replyErr, err)
			}
		case <-ctx.Done():
			return
		}
	}
}

// A replyChannel is opened for the first reply, and again after a failure.
type replyChannel struct {
	ch     *amqp.Channel
	closes chan *amqp.Error
}

func (c *replyChannel) send(s *link.Session, exchange string, r reply) (err error) {
	if c.ch == nil || c.ch.IsClosed() {
		if c.ch, err = s.ReservedChannel(); err != nil {
			return err
		}
		c.closes = c.ch.NotifyClose(make(chan *amqp.Error, 1))
	}
	if err = c.ch.Publish(exchange, r.key, false, false, r.msg); err == nil {
		err = roundTrip(c.ch)
	}
	if errors.Is(err, amqp.ErrClosed) { // say what closed it
		return link.CloseError(<-c.closes)
	}
	return err
}

func (c *replyChannel) close() {
	if c.ch != nil {
		_ = c.ch.Close()
	}
}
