package transact

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/transact/internal/driver"
)

const (
	defaultCatchUp = time.Minute

	// maxPeriodicName leaves room for the tick in an ID of 255 bytes.
	maxPeriodicName = 200
)

// A Schedule gives the ticks of a periodic message. Package transact/cron makes one from
// a cron expression and a time zone. Every process must get the same answers from it.
type Schedule interface {
	// Next returns the first tick that is later than after, or the zero time if there is none.
	Next(after time.Time) time.Time

	// String describes the Schedule. Another text means that it has changed.
	String() string
}

// A Periodic is a message that is sent at each tick of a schedule. See [Store.Repeat].
type Periodic struct {
	// Name identifies it among all that use the database. It has 1 to 200 bytes.
	Name string

	// Schedule gives the ticks. It is required.
	Schedule Schedule

	// Outgoing is what each tick sends. Leave its ID, Timestamp, NotBefore and ScheduleKey empty.
	// The Timestamp becomes the tick, and the ID becomes Name, "@" and the tick in UTC, such as
	// "report@2027-03-09T05:00:00Z".
	Outgoing Outgoing

	// CatchUp says which ticks are sent late, after a time in which no process could send
	// them: all that are at most this old, and the latest one however old it is. The
	// others are skipped, with a warning. Zero means 1 minute.
	CatchUp time.Duration
}

// Repeat puts each message in the outbox at each of its ticks, by the database's clock, for a
// [Store.Relay] to send. Run it in any number of processes: each tick gives one message.
//
// The first tick of a new Name or a changed Schedule is the first after Repeat starts. While
// processes have different schedules for one Name, the ticks of both are sent, and a tick
// that they share is sent once. A message stops when no process repeats it any more.
//
// Repeat keeps trying during an outage of the database, and returns nil once ctx ends. It
// returns an error if a Periodic is invalid, or if the tables need [Migrate].
func (s *Store) Repeat(ctx context.Context, all ...Periodic) error {
	names := map[string]bool{}
	for _, p := range all {
		if err := p.check(); err != nil {
			return fmt.Errorf("transact: periodic message %q: %w", p.Name, err)
		}
		if names[p.Name] {
			return fmt.Errorf("transact: two periodic messages have the Name %q; give each its own", p.Name)
		}
		names[p.Name] = true
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, p := range all {
		p.CatchUp = cmp.Or(p.CatchUp, defaultCatchUp)
		group.Go(func() error { return (&repeater{Periodic: p, store: s}).run(ctx) })
	}
	return group.Wait()
}

func (p *Periodic) check() error {
	switch out := &p.Outgoing; {
	case p.Name == "" || len(p.Name) > maxPeriodicName || !utf8.ValidString(p.Name) || strings.ContainsRune(p.Name, 0):
		return fmt.Errorf("Periodic.Name must be 1 to %d bytes of UTF-8, with no zero byte", maxPeriodicName)
	case p.Schedule == nil:
		return errors.New("Periodic.Schedule is nil; get one from cron.Parse")
	case p.CatchUp < 0:
		return errors.New("Periodic.CatchUp is negative; 0 means 1 minute")
	case out.ID != "" || !out.Timestamp.IsZero() || !out.NotBefore.IsZero() || out.ScheduleKey != "":
		return errors.New("the tick decides the ID and the time; leave ID, Timestamp, NotBefore and ScheduleKey of Periodic.Outgoing empty")
	}
	_, err := p.message(time.Now()).encode()
	return err
}

func (p *Periodic) message(tick time.Time) Outgoing {
	out := p.Outgoing
	out.ID, out.Timestamp = p.Name+"@"+tick.UTC().Format(time.RFC3339Nano), tick
	return out
}

// tickToSend returns first, which is due, or a later tick if first is to be skipped.
func (p *Periodic) tickToSend(first, now time.Time) time.Time {
	oldest := now.Add(-p.CatchUp)
	if !first.Before(oldest) {
		return first
	}
	isDue := func(tick time.Time) bool { return !tick.IsZero() && !tick.After(now) }
	if tick := p.Schedule.Next(oldest.Add(-1)); isDue(tick) {
		return tick
	}
	// Only the latest is sent. A search finds it, since there can be millions before it.
	latest := first
	for low, high := first, oldest; low.Before(high); {
		middle := low.Add(high.Sub(low) / 2)
		if tick := p.Schedule.Next(middle); isDue(tick) && tick.After(middle) {
			latest, low = tick, tick
		} else {
			high = middle
		}
	}
	return latest
}

// A repeater sends one Periodic. The processes share nothing but its row in ackq_periodic,
// whose last_tick only rises, in the transaction that writes the message.
type repeater struct {
	Periodic
	store *Store
	since int64 // when this Schedule came into use; 0 until the row is read
}

func (r *repeater) run(ctx context.Context) error {
	for pauses := link.NewBackOff(); ; {
		wait, err := r.step(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, errNotMigrated), errors.Is(err, errBadSchedule):
			return err
		case err != nil:
			r.store.log.Warn("cannot enqueue a periodic message; trying again", "name", r.Name, "error", err)
			link.SleepBackOff(ctx, pauses)
		default:
			pauses.Reset()
			link.Sleep(ctx, wait)
		}
	}
}

var errBadSchedule = errors.New("Schedule.Next must return a later time than it is given")

// step sends a tick if one is due, and otherwise returns how long to wait.
func (r *repeater) step(ctx context.Context) (wait time.Duration, err error) {
	ctx, cancel := detachedContext(ctx, lease)
	defer cancel()
	last, now, err := r.readRow(ctx)
	if err != nil {
		return 0, err
	}
	after := time.UnixMilli(max(last, r.since))
	first := r.Schedule.Next(after)
	switch {
	case first.IsZero():
		return maxSleep, nil
	case !first.After(after):
		return 0, fmt.Errorf("transact: periodic message %q: %w", r.Name, errBadSchedule)
	case ceilMillis(first) >= now:
		return sleepUntilPast(ceilMillis(first) - now), nil
	}
	tick := r.tickToSend(first, time.UnixMilli(now-1)) // now may be rounded up
	sent, err := r.send(ctx, last, tick)
	if sent && !tick.Equal(first) {
		r.store.log.Warn("missed ticks of a periodic message are skipped; raise Periodic.CatchUp to send more of them",
			"name", r.Name, "first_skipped", first, "resumed_at", tick)
	}
	return 0, err
}

// readRow returns the last tick that was sent and the database's time. It first writes the row, if it must.
func (r *repeater) readRow(ctx context.Context) (last, now int64, err error) {
	s := r.store
	if r.since == 0 {
		if err := s.checkCanSchedule(ctx, s.db); err != nil {
			return 0, 0, err
		}
		var since int64
		if err := r.inTx(ctx, func(tx driver.Querier) error {
			if _, err := tx.Exec(ctx, s.sql.startPeriodic, r.Name, r.Schedule.String()); err != nil {
				return err
			}
			return query(ctx, tx, s.sql.periodicSince, r.Name).scanOne(&since)
		}); err != nil {
			return 0, 0, err
		}
		r.since = since
	}
	if err = query(ctx, s.db, s.sql.lastTick, r.Name).scanOne(&last, &now); errors.Is(err, sql.ErrNoRows) {
		r.since = 0
		err = errors.New("its row in ackq_periodic was deleted, so it starts again from now")
	}
	return last, now, err
}

// send enqueues the message of a tick, unless another process has sent one since last.
func (r *repeater) send(ctx context.Context, last int64, tick time.Time) (sent bool, err error) {
	s := r.store
	err = r.inTx(ctx, func(tx driver.Querier) error {
		n, err := tx.Exec(ctx, s.sql.takeTick, ceilMillis(tick), r.Schedule.String(), r.since, r.Name, last)
		if sent = n > 0; !sent {
			return err
		}
		return s.enqueue(ctx, tx, r.message(tick))
	})
	if sent = sent && err == nil; sent {
		s.Wake()
	}
	return sent, err
}

// inTx runs a transaction that the database ends if this process vanishes, since the others wait for its row lock.
func (r *repeater) inTx(ctx context.Context, f func(driver.Querier) error) error {
	s := r.store
	return inTx(ctx, s.db, func(tx driver.Querier) error {
		if _, err := tx.Exec(ctx, s.sql.beginTick); err != nil {
			return err
		}
		return f(tx)
	})
}
