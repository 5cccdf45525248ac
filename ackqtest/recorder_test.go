package ackqtest

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/header"
)

// A run makes these copies only after a crash, or in a job that uses package dlx.
func TestRareCopiesAreNotDeadLetters(t *testing.T) {
	const frame = 4096
	failed := header.History{Queue: "q", Attempts: 1, FailedAt: time.Now()}
	suspect, _ := header.Copy(&amqp.Delivery{}, failed, frame)
	header.Crashes{CopyID: "1"}.Write(suspect.Headers)
	renewed, _ := header.Renew(&amqp.Delivery{}, failed, "1", frame)
	replayed, _ := header.Copy(&amqp.Delivery{}, header.History{Queue: "q"}, frame)
	for name, p := range map[string]amqp.Publishing{"suspect": suspect, "renewed": renewed, "replayed": replayed} {
		if from := originOf("worker", &amqp.Delivery{Headers: p.Headers}); from != otherCopy {
			t.Errorf("%s: its origin is %d", name, from)
		}
	}
}
