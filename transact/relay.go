package transact

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/publisher"
)

const (
	batchRows  = 256
	batchBytes = 16 << 20

	// A relay holds its rows for a lease, and stops sending well before that ends.
	// Order does not rest on it: a relay that overruns only sends duplicates.
	lease       = 10 * time.Second
	sendWithin  = 7 * time.Second
	claimWithin = time.Minute

	firstPoll    = 2 * time.Millisecond
	defaultPoll  = time.Second
	longestAside = time.Minute

	// stopGrace is for the batch in hand at a shutdown, and again for its record.
	stopGrace = 2 * time.Second
)

// RelayConfig holds a relay's options. The zero value is ready to use.
type RelayConfig struct {
	// PollInterval is how often an idle relay looks for what other processes have
	// left in the outbox. Zero means 1 s.
	PollInterval time.Duration

	// OnUndeliverable is told each time that the broker will not take a message. That is
	// logged in any case. The relay waits for it.
	OnUndeliverable func(*Undeliverable)
}

// Relay publishes the outbox, with confirms, and deletes what is confirmed. It
// rides out outages of the broker and of the database. It returns nil once ctx
// ends, up to 4 s later, and [broker.ErrClosed] if conn is closed.
//
// Run one in each process that publishes: they share the work, and keep the
// order of each Key. What a relay had in hand when it died is sent again after
// 10 s, so a message can arrive twice, under one ID.
func (s *Store) Relay(ctx context.Context, conn *broker.Conn, cfg RelayConfig) error {
	switch {
	case conn == nil:
		return errors.New("transact: conn is nil; get one from broker.Dial")
	case cfg.PollInterval < 0:
		return errors.New("transact: RelayConfig.PollInterval is negative; 0 means 1s")
	}
	cfg.PollInterval = cmp.Or(cfg.PollInterval, defaultPoll)
	r := &relay{Store: s, cfg: cfg, conn: link.Of(conn)}
	reserved, err := r.conn.Reserve(ctx, link.Need{Publish: 1})
	if err != nil {
		return fmt.Errorf("transact: relay: %w", err)
	}
	defer reserved.Release()
	r.pipe = pipe.New(r.conn, batchRows)
	defer func() { r.pipe.Abort() }()

	for wait, pauses := firstPoll, link.NewBackOff(); ; {
		n, err := r.round(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case r.conn.Context().Err() != nil:
			return fmt.Errorf("transact: relay: %w", broker.ErrClosed)
		case err != nil:
			s.log.Warn("the relay cannot publish the outbox; trying again", "error", err)
			link.Pause(ctx, pauses)
			continue
		case n > 0:
			wait = firstPoll
		}
		if pauses.Reset(); n < batchRows/2 {
			wait = r.rest(ctx, wait, n > 0)
		}
	}
}

type relay struct {
	*Store
	cfg  RelayConfig
	conn *link.Conn
	pipe *pipe.Pipe

	// What is set aside is oldest, and would come first. However much of it there
	// is, it gets a third of the time at most.
	retryAfter time.Time
}

// rest waits for a reason to look again, and returns the next wait. After work it
// lets a little more gather, since a round costs the database as much for one row.
func (r *relay) rest(ctx context.Context, wait time.Duration, worked bool) time.Duration {
	wake := r.wake
	if worked {
		wake = nil
	}
	select {
	case <-wake:
		return firstPoll
	case <-time.After(min(wait, r.cfg.PollInterval)):
	case <-ctx.Done():
	case <-r.conn.Context().Done():
	}
	return min(2*wait, r.cfg.PollInterval)
}

// round sends one batch, and returns its size.
func (r *relay) round(ctx context.Context) (int, error) {
	session, err := r.conn.Publish.Session(ctx)
	if err != nil {
		return 0, err
	}
	// During an alarm each try would only leave another copy in the socket.
	if err := r.conn.Publish.Trouble(); err != nil {
		return 0, err
	}
	claiming, cancel := outlive(ctx, claimWithin)
	defer cancel()
	began := time.Now()
	rows, err := r.claim(claiming)
	if err != nil || len(rows) == 0 {
		return 0, err
	}
	sending, cancel := outlive(ctx, sendWithin)
	defer cancel()
	if err = r.send(sending, rows, session); sending.Err() != nil { // what was never confirmed would keep its room
		r.pipe.Abort()
		r.pipe = pipe.New(r.conn, batchRows)
	}
	recording, cancel := outlive(ctx, lease)
	defer cancel()
	err = errors.Join(err, r.record(recording, rows))
	if slices.ContainsFunc(rows, func(m *row) bool { return m.err != nil && m.Attempts > 1 }) {
		r.retryAfter = time.Now().Add(2 * time.Since(began))
	}
	return len(rows), err
}

// outlive returns a context that ends after limit, or stopGrace after ctx has.
func outlive(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	late, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	stop := context.AfterFunc(ctx, func() {
		link.Sleep(late, stopGrace)
		cancel()
	})
	return late, func() { stop(); cancel() }
}

// claim leases rows. Claims take turns, or two could each get a part of one key.
func (r *relay) claim(ctx context.Context) (claimed []*row, err error) {
	maxAttempts := math.MaxInt32
	if time.Now().Before(r.retryAfter) {
		maxAttempts = 0
	}
	err = inTx(ctx, r.db, r.sql.dialect, func(tx *sql.Tx) error {
		if r.sql.dialect == PostgreSQL { // a lease is not worth waiting for the disk; nor may a relay that vanishes keep the turn
			const turn = "SELECT set_config('synchronous_commit', 'off', true), set_config('idle_in_transaction_session_timeout', '10s', true), " +
				"pg_advisory_xact_lock(" + lockClass + ", 'ackq_outbox'::regclass::oid::integer)"
			if _, err := tx.ExecContext(ctx, turn); err != nil {
				return err
			}
		}
		rows, err := tx.QueryContext(ctx, r.sql.claim, lease.Milliseconds(), maxAttempts, batchRows, batchBytes)
		claimed, err = scan(rows, err, false)
		return err
	})
	slices.SortFunc(claimed, func(a, b *row) int { return cmp.Compare(a.Seq, b.Seq) })
	return claimed, err
}

// send publishes each key's rows one after the other, and the keys side by side.
// It returns why any outcome is unknown.
func (r *relay) send(ctx context.Context, rows []*row, session *link.Session) error {
	var lanes [][]*row
	byKey := map[string]int{}
	for _, m := range rows {
		i, ok := byKey[m.Key]
		if !ok || m.Key == "" {
			i, lanes = len(lanes), append(lanes, nil)
			byKey[m.Key] = i
		}
		lanes[i] = append(lanes[i], m)
	}
	unknown := make([]error, len(lanes))
	var senders sync.WaitGroup
	for i, lane := range lanes {
		senders.Go(func() {
			for _, m := range lane {
				if unknown[i] = r.publish(ctx, m, session); !m.sent {
					return
				}
			}
		})
	}
	senders.Wait()
	return cmp.Or(unknown...)
}

// publish marks m as sent or refused, or says why it is neither.
func (r *relay) publish(ctx context.Context, m *row, session *link.Session) (unknown error) {
	if done := header.Observe(ctx, r.conn.Hooks().Send, &m.Message, m.Exchange, m.RoutingKey, true); done != nil {
		defer func() { done(cmp.Or(unknown, m.err)) }()
	}
	item := &pipe.Item{Exchange: m.Exchange, Key: m.RoutingKey, Mandatory: true}
	if m.err = cmp.Or(m.err, m.prepare(&item.Message, session.FrameMax())); m.err != nil {
		return nil
	}
	began := time.Now()
	err := r.pipe.Publish(ctx, item)
	if err != nil && time.Since(began) > sendWithin/2 && !session.Lost() && r.conn.Publish.Trouble() == nil {
		m.err = fmt.Errorf("its queue does not answer: %w", err)
		return nil
	}
	// With a reply from the broker, unconfirmed is a message that closes the connection.
	if errors.Is(err, publisher.ErrClosed) || errors.Is(err, publisher.ErrUnconfirmed) && (ctx.Err() != nil || link.Code(err) == 0) {
		return err
	}
	m.sent, m.err = err == nil, err
	return nil
}

// record deletes what was sent, sets aside what was refused, and frees the rest.
func (r *relay) record(ctx context.Context, rows []*row) error {
	var sent, unsent []int64
	var refused []*row
	for _, m := range rows {
		switch {
		case m.sent:
			sent = append(sent, m.Seq)
		case m.err != nil:
			m.Attempts, m.Error = m.Attempts+1, strings.ReplaceAll(strings.ToValidUTF8(m.err.Error(), "\uFFFD"), "\x00", "\uFFFD")
			refused = append(refused, m)
		default:
			unsent = append(unsent, m.Seq)
		}
	}
	err := r.update(ctx, r.sql.remove, sent)
	for _, m := range refused {
		hold := min(time.Second<<min(m.Attempts-1, 10), longestAside)
		_, failed := r.db.ExecContext(ctx, r.sql.setAside, hold.Milliseconds(), m.Error, m.Seq)
		err = cmp.Or(err, failed)
	}
	err = cmp.Or(err, r.update(ctx, r.sql.release, unsent))
	for _, m := range refused {
		r.log.Error("a message is set aside in the outbox, and will be tried again", "seq", m.Seq, "id", m.ID, "attempts", m.Attempts, "error", m.err)
		if r.cfg.OnUndeliverable != nil {
			r.cfg.OnUndeliverable(&m.Undeliverable)
		}
	}
	return err
}

func (r *relay) update(ctx context.Context, statement string, seqs []int64) error {
	if len(seqs) == 0 {
		return nil
	}
	list, err := json.Marshal(seqs)
	if err == nil {
		_, err = r.db.ExecContext(ctx, statement, string(list))
	}
	return err
}
