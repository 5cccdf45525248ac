package transact

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/exactjson"
	"github.com/ackq/ackq/internal/field"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/record"
	"github.com/ackq/ackq/internal/topology"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/transact/internal/driver"
)

// defaultFrameMax is RabbitMQ's default frame size. The relay checks against the real one.
const defaultFrameMax = 131072

// An Outgoing is a message for the outbox, and where it goes.
type Outgoing struct {
	envelope.Message

	// Exchange and RoutingKey say where it goes. On the default exchange, which
	// is "", the routing key is a queue's name.
	Exchange, RoutingKey string

	// Partitions, from 1 to 1024, sends it to the partitioned queue that Exchange names, as
	// [publisher.Config] does. RoutingKey is then the key, and the default of Key. If the
	// queue has another count by the time it is sent, the relay uses that one.
	Partitions int

	// Key orders messages: one is sent only when the broker has confirmed those
	// of the same Key that were in the outbox before it. Empty is unordered.
	// Transactions that overlap have an order only if both lock some row of
	// yours, as an UPDATE does, before they call Enqueue.
	Key string

	// NotBefore is the earliest time to send it, by the database's clock, and at most 100
	// years away. Zero or a time in the past means at once. The message gets its place in
	// the order of its Key when it is due, and delays no other message until then.
	NotBefore time.Time

	// ScheduleKey names the message while it waits, for [Store.Cancel] and [Store.Reschedule].
	// It has up to 255 bytes. Enqueue replaces a waiting message that has the same one, whatever
	// its destination. Empty means a unique one, which [Store.Scheduled] shows.
	ScheduleKey string
}

// Enqueue puts a message in the outbox, as part of tx: that of a [Handler], or
// any of your own on the Store's database. It is sent, by a [Store.Relay], if
// and only if tx commits, and under the same ID however often that takes.
//
// A message that could never be sent is [publisher.ErrInvalid], and leaves tx as
// it was. So does the error for NotBefore or ScheduleKey on tables that need [Migrate].
func (s *Store) Enqueue(ctx context.Context, tx *sql.Tx, out Outgoing) error {
	return s.enqueue(ctx, s.querier(tx), out)
}

func (s *Store) enqueue(ctx context.Context, tx driver.Querier, out Outgoing) (err error) {
	if tx == nil {
		return errors.New("transact: Enqueue needs a transaction; with none, use package publisher")
	}
	if out.ID == "" {
		out.ID = uuid.Must(uuid.NewV7()).String() // the system's random source does not fail
	}
	if done := header.Observe(ctx, s.hook, &out.Message, out.Exchange, out.RoutingKey, false); done != nil {
		defer func() { done(err) }()
	}
	c, err := out.encode()
	if err != nil {
		return err
	}
	return sessionOf(ctx, tx).noteConflict(s.insert(ctx, tx, &out, c))
}

func (s *Store) insert(ctx context.Context, tx driver.Querier, out *Outgoing, c columns) (err error) {
	waits := false
	if !out.NotBefore.IsZero() || out.ScheduleKey != "" {
		if waits, err = s.schedule(ctx, tx, out.ScheduleKey, out.NotBefore, c); err != nil {
			return err
		}
	}
	if !waits {
		if _, err := tx.Exec(ctx, s.sql.enqueue, c.orderKey, c.message, c.body); err != nil {
			return fmt.Errorf("transact: write to the outbox: %w", err)
		}
	}
	return s.wakeAfter(ctx, tx)
}

// columns are a message as ackq_outbox and ackq_scheduled store it.
type columns struct {
	orderKey sql.Null[[]byte]
	message  string
	body     []byte
}

func (out Outgoing) encode() (columns, error) {
	var checked amqp.Publishing
	if err := out.prepare(&checked, defaultFrameMax); err != nil {
		return columns{}, err
	}
	body := append([]byte{}, out.Body...) // nil would be NULL
	out.Headers, out.Body = checked.Headers, nil
	out.storeCount()
	message, err := json.Marshal(record.New(out.Exchange, out.RoutingKey, &out.Message))
	if err != nil {
		return columns{}, fmt.Errorf("%w: %w", publisher.ErrInvalid, err)
	}
	return columns{sql.Null[[]byte]{V: []byte(out.Key), Valid: out.Key != ""}, string(message), body}, nil
}

// decode returns what it can read of a damaged row, with the error.
func (c columns) decode() (Outgoing, error) {
	var stored record.Record
	text := []byte(c.message)
	err := cmp.Or(json.Unmarshal(text, &stored), exactjson.CheckText(text))
	if err == nil && strings.TrimSpace(c.message) == "null" {
		err = errors.New("its message is null")
	}
	if err != nil {
		err = fmt.Errorf("%w: its row is damaged: %w", publisher.ErrInvalid, err)
	}
	out := Outgoing{Message: stored.Message(), Exchange: string(stored.Exchange), RoutingKey: string(stored.RoutingKey), Key: string(c.orderKey.V)}
	out.restoreCount()
	out.Body = c.body
	return out, err
}

func (out *Outgoing) prepare(p *amqp.Publishing, frameMax int) error {
	m, err := out.Message, cmp.Or(topology.CheckExchangeName("Exchange", out.Exchange), field.CheckName("RoutingKey", out.RoutingKey))
	if out.Partitions != 0 {
		m.Headers, err = header.WithKey(m.Headers, out.RoutingKey), cmp.Or(err, out.checkPartitions())
	}
	if err = cmp.Or(err, header.Publishing(p, &m, frameMax)); err != nil {
		return fmt.Errorf("%w: %w", publisher.ErrInvalid, err)
	}
	return nil
}

// A row is a message read from the outbox.
type row struct {
	Undeliverable
	err  error // why it cannot be read, or was refused
	sent bool
}

// scanRow reads the columns of selectRows.
func scanRow(rows driver.Rows) (*row, error) {
	var c columns
	var createdAt int64
	var lastError sql.NullString
	r := new(row)
	if err := rows.Scan(&r.Seq, &c.orderKey, &c.message, &c.body, &createdAt, &r.Attempts, &lastError); err != nil {
		return nil, err
	}
	r.Outgoing, r.err = c.decode()
	r.EnqueuedAt, r.Error = time.UnixMilli(createdAt), lastError.String
	return r, nil
}
