package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/integration/internal/rig"
)

// withClassicQueue runs restart while a consumer on another node reads a classic queue that
// lives on this one. The consumer's connection stays open, while its queue goes down and comes
// back.
func (a *attempt) withClassicQueue(home, other *rig.Node, restart func() error) (err error) {
	const queue = "classic"
	options := broker.QueueOptions{Type: broker.Classic, NoDeadLetter: true}
	err = withChannel(home, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic})
		return err
	})
	if err != nil {
		return err
	}
	conn, err := broker.Dialer{Logger: slog.New(slog.DiscardHandler)}.Dial(a.ctx, "amqp://guest:guest@"+other.Addr()+"/")
	if err != nil {
		return err
	}
	defer conn.Close()
	worker, err := consumer.New(a.ctx, conn, consumer.Config{Queue: queue, QueueOptions: options})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(a.ctx, 2*serveTimeout)
	defer cancel()
	handled := make(chan error, 1)
	go func() {
		e, err := worker.Next(ctx)
		if err == nil {
			err = e.Commit(ctx)
		}
		handled <- err
	}()
	subscribed := func() bool { return worker.Status().State == health.Subscribed }
	if err := a.until("the classic queue is consumed", serveTimeout, subscribed); err != nil {
		return err
	}
	if err := restart(); err != nil {
		return err
	}
	back := time.Now()
	if err := a.until("the classic queue is consumed again", serveTimeout, subscribed); err != nil {
		return fmt.Errorf("%w: %w", err, worker.Status().Err)
	}
	if a.resumed = max(a.resumed, time.Since(back)); worker.Status().LastErr == nil {
		return errors.New("the classic queue's consumer never reported the outage")
	}
	return withChannel(home, func(ch *amqp.Channel) error {
		if err := ch.Publish("", queue, false, false, amqp.Publishing{}); err != nil {
			return err
		}
		err := errors.Join(<-handled, worker.Close(ctx))
		_, deleteErr := ch.QueueDelete(queue, false, false, false)
		return errors.Join(err, deleteErr)
	})
}
