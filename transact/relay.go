package transact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/transact/internal/driver"
)

const (
	batchRows  = 256
	batchBytes = 16 << 20

	// A relay leases its rows, and stops sending well before the lease ends. Order
	// does not depend on that: a relay that is late only sends duplicates.
	lease        = 10 * time.Second
	sendTimeout  = 7 * time.Second
	claimTimeout = time.Minute

	// minNotifyPause limits how often notifications make a relay poll, since each of them reaches every relay.
	minNotifyPause = 10 * time.Millisecond

	minPoll       = 2 * time.Millisecond
	defaultPoll   = time.Second
	maxRetryDelay = time.Minute

	// shutdownTimeout is the time that a shutdown allows to send the current batch,
	// and again to save its results.
	shutdownTimeout = 2 * time.Second
)

// RelayConfig holds a relay's options. The zero value is ready to use.
type RelayConfig struct {
	// PollInterval is how often an idle relay looks for what other processes have
	// left in the outbox, or have scheduled. Zero means 1 s.
	PollInterval time.Duration

	// OnUndeliverable is called each time that the broker will not take a message.
	// That is logged in any case. The relay waits for the call to return.
	OnUndeliverable func(*Undeliverable)
}

// Relay publishes the outbox, with confirms, and deletes what is confirmed. It
// moves each scheduled message to the outbox when that is due. It keeps trying during
// outages of the broker and of the database. It returns nil once ctx ends, up to 4 s
// later, and [broker.ErrClosed] if conn is closed.
//
// Run one in each process that publishes: they share the work, and keep the
// order of each Key. The rows that a relay was sending when it died are sent again
// after 10 s, so a message can arrive twice, under one ID.
func (s *Store) Relay(ctx context.Context, conn *broker.Conn, cfg RelayConfig) error {
	switch {
	case conn == nil:
		return errors.New("transact: conn is nil; get one from broker.Dial")
	case cfg.PollInterval < 0:
		return errors.New("transact: RelayConfig.PollInterval is negative; 0 means 1s")
	}
	cfg.PollInterval = cmp.Or(cfg.PollInterval, defaultPoll)
	r := &relay{Store: s, cfg: cfg, conn: handle.Link(conn), mover: mover{store: s}, notified: make(chan struct{}, 1)}
	reserved, err := r.conn.Reserve(ctx, link.Need{Publish: 1})
	if err != nil {
		return fmt.Errorf("transact: relay: %w", err)
	}
	defer reserved.Release()
	r.pipe = pipe.New(r.conn, batchRows)
	defer func() { r.pipe.Abort() }()
	s.relays.Add(1)
	defer s.relays.Add(-1)

	ctx, stop := context.WithCancel(ctx)
	var listener sync.WaitGroup
	listener.Go(func() { r.listen(ctx) })
	defer listener.Wait()
	defer stop()
	return r.run(ctx)
}

func (r *relay) run(ctx context.Context) error {
	for wait, pauses := minPoll, link.NewBackOff(); ; {
		r.mover.moveDue(ctx)
		n, err := r.relayBatch(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case r.conn.Context().Err() != nil:
			return fmt.Errorf("transact: relay: %w", broker.ErrClosed)
		case err != nil:
			r.log.Warn("the relay cannot publish the outbox; trying again", "error", err)
			link.SleepBackOff(ctx, pauses)
			continue
		case n > 0:
			wait = minPoll
		}
		if pauses.Reset(); n < batchRows/2 {
			wait = r.waitForWork(ctx, wait, n > 0)
		}
	}
}

type relay struct {
	*Store
	cfg  RelayConfig
	conn *link.Conn
	pipe *pipe.Pipe

	counts counts
	mover  mover

	notified   chan struct{}
	notifiedAt time.Time

	// Undeliverable rows are the oldest, so they would fill every batch. They are
	// skipped until retryAfter, which limits them to a third of the time.
	retryAfter time.Time
}

// waitForWork waits for Wake, a notification, the next poll or a scheduled message, and returns the next wait.
// After a batch it ignores the first two, so that more rows collect: a batch of one row costs the
// database about as much as a larger one.
func (r *relay) waitForWork(ctx context.Context, wait time.Duration, hadRows bool) time.Duration {
	wake, notified := r.wake, r.notified
	if hadRows {
		wake, notified = nil, nil
	}
	select {
	case <-wake:
		return minPoll
	case <-notified: // it comes after the commit, so one poll is enough
		link.Sleep(ctx, time.Until(r.notifiedAt.Add(minNotifyPause)))
		r.notifiedAt, r.mover.lookedAt = time.Now(), time.Time{}
		return wait
	case <-time.After(min(wait, r.cfg.PollInterval, r.mover.untilDue())):
	case <-ctx.Done():
	case <-r.conn.Context().Done():
	}
	return min(2*wait, r.cfg.PollInterval)
}

// relayBatch sends one batch, and returns its size.
func (r *relay) relayBatch(ctx context.Context) (int, error) {
	session, err := r.conn.Publish.Session(ctx)
	if err != nil {
		return 0, err
	}
	// During an alarm each try would only leave another copy in the socket.
	if err := r.conn.Publish.Err(); err != nil {
		return 0, err
	}
	claimCtx, cancel := detachedContext(ctx, claimTimeout)
	defer cancel()
	began := time.Now()
	rows, err := r.claim(claimCtx)
	if err != nil || len(rows) == 0 {
		return 0, err
	}
	sendCtx, cancel := detachedContext(ctx, sendTimeout)
	defer cancel()
	if err = r.send(sendCtx, rows, session); sendCtx.Err() != nil { // unconfirmed messages would keep using the Pipe's capacity
		r.pipe.Abort()
		r.pipe = pipe.New(r.conn, batchRows)
	}
	saveCtx, cancel := detachedContext(ctx, lease)
	defer cancel()
	err = errors.Join(err, r.saveResults(saveCtx, rows))
	if slices.ContainsFunc(rows, func(m *row) bool { return m.err != nil && m.Attempts > 1 }) {
		r.retryAfter = time.Now().Add(2 * time.Since(began))
	}
	return len(rows), err
}

// detachedContext returns a context that ends after limit, or shutdownTimeout after ctx ends.
func detachedContext(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	detached, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	stop := context.AfterFunc(ctx, func() {
		link.Sleep(detached, shutdownTimeout)
		cancel()
	})
	return detached, func() { stop(); cancel() }
}

// claim leases rows. Claims run one at a time, or two could each get a part of one key.
func (r *relay) claim(ctx context.Context) (claimed []*row, err error) {
	maxAttempts := math.MaxInt32
	if time.Now().Before(r.retryAfter) {
		maxAttempts = 0
	}
	err = inTx(ctx, r.db, func(tx driver.Querier) error {
		if _, err := tx.Exec(ctx, r.sql.beginClaim); err != nil {
			return err
		}
		claimed, err = scanAll(query(ctx, tx, r.sql.findClaimable, maxAttempts, batchRows, batchBytes), scanRow)
		if err != nil || len(claimed) == 0 {
			return err
		}
		seqs := make(seqList, len(claimed))
		for i, m := range claimed {
			seqs[i] = m.Seq
		}
		_, err = tx.Exec(ctx, r.sql.lease, seqs)
		return err
	})
	slices.SortFunc(claimed, func(a, b *row) int { return cmp.Compare(a.Seq, b.Seq) })
	return claimed, err
}

// send publishes the rows of each key in order, and different keys concurrently.
// It returns an error if any outcome is unknown.
func (r *relay) send(ctx context.Context, rows []*row, session *link.Session) error {
	var groups [][]*row
	byKey := map[string]int{}
	for _, m := range rows {
		i, ok := byKey[m.Key]
		if !ok || m.Key == "" {
			i, groups = len(groups), append(groups, nil)
			byKey[m.Key] = i
		}
		groups[i] = append(groups[i], m)
	}
	unknown := make([]error, len(groups))
	var senders sync.WaitGroup
	for i, group := range groups {
		senders.Go(func() {
			for _, m := range group {
				if unknown[i] = r.publish(ctx, m, session); !m.sent {
					return
				}
			}
		})
	}
	senders.Wait()
	return cmp.Or(unknown...)
}

// publish marks m as sent or refused, or returns why its outcome is unknown.
func (r *relay) publish(ctx context.Context, m *row, session *link.Session) (unknown error) {
	if done := header.Observe(ctx, r.conn.Hooks().Send, &m.Message, m.Exchange, m.RoutingKey, true); done != nil {
		defer func() { done(cmp.Or(unknown, m.err)) }()
	}
	item := &pipe.Item{Exchange: m.Exchange, Key: m.RoutingKey, Mandatory: true}
	if m.err = cmp.Or(m.err, m.prepare(&item.Message, session.FrameMax())); m.err != nil {
		return nil
	}
	began := time.Now()
	var err error
	if m.Partitions != 0 {
		err = r.publishToPartition(ctx, item, m.layout())
	} else {
		err = r.pipe.Publish(ctx, item)
	}
	if err != nil && time.Since(began) > sendTimeout/2 && !session.Lost() && r.conn.Publish.Err() == nil {
		m.err = fmt.Errorf("its queue does not answer: %w", err)
		return nil
	}
	// ErrUnconfirmed with a reply code means that the message closes the connection,
	// which counts as a refusal.
	if errors.Is(err, publisher.ErrClosed) || errors.Is(err, publisher.ErrUnconfirmed) && (ctx.Err() != nil || link.Code(err) == 0) {
		return err
	}
	m.sent, m.err = err == nil, err
	return nil
}

// saveResults deletes the rows that were sent, marks the refused ones as
// undeliverable, and ends the lease of the rest.
func (r *relay) saveResults(ctx context.Context, rows []*row) error {
	var sent, unsent seqList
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
		delay := min(time.Second<<min(m.Attempts-1, 10), maxRetryDelay)
		_, failed := execAlone(ctx, r.db, r.sql.markUndeliverable, delay.Milliseconds(), m.Error, m.Seq)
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

func (r *relay) update(ctx context.Context, statement string, seqs seqList) error {
	if len(seqs) == 0 {
		return nil
	}
	_, err := execAlone(ctx, r.db, statement, seqs)
	return err
}
