package rpc

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
)

const (
	directReplyPrefix = "amq.rabbitmq.reply-to."

	maxRepliesInFlight = 2048

	// maxSends is how often a reply is sent if the broker nacks it. A queue also nacks
	// while it is being deleted, and the next send then finds that the caller has gone.
	maxSends = 3
)

// A sender publishes replies. It is not a Publisher, which would set the mandatory flag on every
// reply or on none, and would report a caller that has gone to the hooks as a failed publish.
type sender struct {
	conn     *link.Conn
	pipe     *pipe.Pipe
	reserved *link.Reservation
	hook     header.SendHook
	frameMax int
	closing  atomic.Bool
}

func newSender(ctx context.Context, conn *link.Conn) (*sender, error) {
	s, err := conn.Publish.Session(ctx)
	if err != nil {
		return nil, fmt.Errorf("connect: %w", err)
	}
	reserved, err := conn.Reserve(ctx, link.Need{Publish: 1})
	if err != nil {
		return nil, err
	}
	return &sender{conn: conn, pipe: pipe.New(conn, maxRepliesInFlight), reserved: reserved, hook: conn.Hooks().Send, frameMax: s.FrameMax()}, nil
}

// encode returns m ready to publish, or says which field cannot be sent.
func (s *sender) encode(m *envelope.Message) (p amqp.Publishing, _ error) {
	if err := header.Publishing(&p, m, s.frameMax); err != nil {
		return p, fmt.Errorf("%w: %w", pipe.ErrInvalid, err)
	}
	return p, nil
}

// send publishes m to a queue and waits for the confirm. gone reports that there is no such queue.
func (s *sender) send(ctx context.Context, queue string, m envelope.Message) (gone bool, err error) {
	if m.ID == "" {
		m.ID = uuid.Must(uuid.NewV7()).String() // the system's random source does not fail
	}
	if done := header.Observe(ctx, s.hook, &m, "", queue, false); done != nil {
		defer func() { done(err) }()
	}
	p, err := s.encode(&m)
	if err != nil {
		return false, err
	}
	// RabbitMQ 3.13 returns a mandatory direct reply even if it has delivered it, and 4.2 does not even if it has not.
	mandatory := !strings.HasPrefix(queue, directReplyPrefix)
	for sends, pauses := 1, link.NewBackOff(); ; sends++ {
		err = s.pipe.Publish(ctx, &pipe.Item{Key: queue, Mandatory: mandatory, Message: p})
		if errors.Is(err, pipe.ErrUnroutable) {
			return true, nil
		}
		nacked := errors.Is(err, pipe.ErrRefused) && link.Code(err) == 0
		if !nacked || sends == maxSends || !link.SleepBackOff(ctx, pauses) {
			return false, err
		}
	}
}

// closed reports that nothing more can be sent.
func (s *sender) closed() bool { return s.closing.Load() || s.conn.Context().Err() != nil }

func (s *sender) close(ctx context.Context) error {
	s.closing.Store(true)
	defer s.reserved.Release()
	return s.pipe.Close(ctx)
}
