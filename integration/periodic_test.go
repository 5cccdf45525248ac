package integration_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/transact"
	"github.com/ackq/ackq/transact/cron"
)

var periodicTicks = flag.Int("ticks", 10, "for how many ticks, of a second each, replicas of a periodic message are killed")

func init() { children["periodic"] = childPeriodic }

func (v *vault) cron(expression string) *cron.Schedule {
	v.t.Helper()
	s, err := cron.Parse(expression, "UTC")
	v.must(err)
	return s
}

func (v *vault) periodic(name string, s transact.Schedule) transact.Periodic {
	return transact.Periodic{Name: name, Schedule: s, Outgoing: transact.Outgoing{RoutingKey: v.queue}}
}

// repeat runs a replica with a Store of its own, until stop is called or the test ends.
func (v *vault) repeat(all ...transact.Periodic) (stop func()) {
	store := v.newStore(v.open())
	ctx, cancel := context.WithCancel(v.ctx)
	ended := make(chan error, 1)
	go func() { ended <- store.Repeat(ctx, all...) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := rig.Receive(v.t, "Repeat to end", ended); err != nil {
			v.t.Error(err)
		}
	})
	v.t.Cleanup(stop)
	return stop
}

// ticksOf returns the ticks that a name has in the outbox, in its order.
func (v *vault) ticksOf(name string) (ticks []time.Time) {
	v.t.Helper()
	rows, err := v.admin.QueryContext(v.ctx, "SELECT message FROM ackq_outbox ORDER BY seq")
	v.must(err)
	for rows.Next() {
		var message string
		v.must(rows.Scan(&message))
		if _, rest, ok := strings.Cut(message, `"id":"`+name+"@"); ok {
			text, _, _ := strings.Cut(rest, `"`)
			tick, err := time.Parse(time.RFC3339, text)
			v.must(err)
			ticks = append(ticks, tick)
		}
	}
	v.must(rows.Err())
	return ticks
}

func (v *vault) awaitTicks(name string, n int) (ticks []time.Time) {
	v.t.Helper()
	rig.Eventually(v.t, fmt.Sprintf("%s has %d ticks", name, n), func() bool { ticks = v.ticksOf(name); return len(ticks) >= n })
	return ticks
}

// ranUntil writes the row that a process would have left when it stopped after that tick.
func (v *vault) ranUntil(name string, s transact.Schedule, tick time.Time) {
	v.exec(fmt.Sprintf("INSERT INTO ackq_periodic VALUES ('%s', '%s', 1, %d)", name, s, tick.UnixMilli()))
}

// hourlyFrom returns an hourly schedule whose latest tick was that long ago, and that tick.
func (v *vault) hourlyFrom(minutesAgo int) (*cron.Schedule, time.Time) {
	latest := time.Now().UTC().Add(-time.Duration(minutesAgo) * time.Minute).Truncate(time.Minute)
	return v.cron(fmt.Sprint(latest.Minute(), " * * * *")), latest
}

func TestPeriodicReplicasGiveOneMessageForEachTick(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		began, eachSecond := time.Now(), v.cron("* * * * * *")
		for range 4 {
			v.repeat(v.periodic("a", eachSecond), v.periodic("b", eachSecond))
		}
		// The database fails for two ticks, which are then sent late.
		v.awaitTicks("a", 1)
		v.exec("ALTER TABLE ackq_outbox RENAME TO away")
		failed := time.Now()
		v.logged("cannot enqueue a periodic message")
		rig.Eventually(t, "two ticks have passed", func() bool { return time.Since(failed) > 2*time.Second })
		v.exec("ALTER TABLE away RENAME TO ackq_outbox")
		for _, name := range []string{"a", "b"} {
			ticks := v.awaitTicks(name, 4)
			for i, tick := range ticks {
				if tick.Before(began) || tick.After(time.Now()) || tick.Sub(ticks[0]) != time.Duration(i)*time.Second {
					t.Fatalf("%s has the ticks %v", name, ticks)
				}
			}
		}
	})
}

// A message that was removed from the code and comes back is the same case.
func TestPeriodicTicksMissedInAnOutage(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		hourly, latest := v.hourlyFrom(30)
		plain, patient := v.periodic("plain", hourly), v.periodic("patient", hourly)
		patient.CatchUp = 3 * time.Hour
		for _, name := range []string{"plain", "patient", "removed"} {
			v.ranUntil(name, hourly, latest.AddDate(-1, 0, 0))
		}
		stops := []func(){v.repeat(plain, patient), v.repeat(plain, patient)}
		v.awaitTicks("plain", 1)
		v.awaitTicks("patient", 3)
		for _, stop := range stops {
			stop()
		}
		got := fmt.Sprint(v.ticksOf("plain"), v.ticksOf("patient"), v.ticksOf("removed"))
		if want := fmt.Sprint([]time.Time{latest}, []time.Time{latest.Add(-2 * time.Hour), latest.Add(-time.Hour), latest}, []time.Time{}); got != want {
			t.Errorf("the ticks are %s, want %s", got, want)
		}
		if n := v.logs.Count("missed ticks"); n != 2 {
			t.Errorf("there are %d warnings, want one for each name", n)
		}
	})
}

func TestPeriodicSendsNoTickFromBeforeItsSchedule(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		old, latest := v.hourlyFrom(40)
		changed, _ := v.hourlyFrom(20)
		v.ranUntil("changed", old, latest)
		for round := range 2 { // the second start finds the new schedule in the row
			clock := fmt.Sprint("clock", round)
			stop := v.repeat(v.periodic("changed", changed), v.periodic("new", changed), v.periodic(clock, v.cron("* * * * * *")))
			v.awaitTicks(clock, 2)
			stop()
		}
		if ticks := append(v.ticksOf("changed"), v.ticksOf("new")...); len(ticks) > 0 || v.rows("ackq_periodic") != 4 {
			t.Errorf("it sent %v, and has %d rows", ticks, v.rows("ackq_periodic"))
		}
	})
}

func TestPeriodicWithOldAndNewReplicasTogether(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		stopOld := v.repeat(v.periodic("p", v.cron("*/2 * * * * *")))
		v.repeat(v.periodic("p", v.cron("*/3 * * * * *")))
		rig.Eventually(t, "each has sent a tick of its own, and they have shared one", func() bool {
			seen := map[int]bool{}
			for _, tick := range v.ticksOf("p") {
				seen[tick.Second()%6] = true
			}
			return seen[0] && seen[3] && (seen[2] || seen[4])
		})
		stopOld()
		together := len(v.ticksOf("p"))
		ticks := v.awaitTicks("p", together+1)
		for i, tick := range ticks {
			if isOld, isNew := tick.Second()%2 == 0, tick.Second()%3 == 0; !isNew && (!isOld || i >= together) || i > 0 && !tick.After(ticks[i-1]) {
				t.Fatalf("the ticks are %v, of which %d came before the old replica stopped", ticks, together)
			}
		}
	})
}

func TestPeriodicStartsAgainIfItsRowIsDeleted(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.repeat(v.periodic("p", v.cron("* * * * * *")))
		v.awaitTicks("p", 1)
		v.exec("DELETE FROM ackq_periodic")
		ticks := v.awaitTicks("p", len(v.ticksOf("p"))+1)
		if n := len(ticks); !ticks[n-1].After(ticks[n-2]) {
			t.Errorf("the ticks are %v", ticks)
		}
	})
}

// childPeriodic repeats, relays and handles a tick each second until it is killed.
// Nothing in its table is unique.
func childPeriodic(args []string) error {
	ctx, url, driver, dsn, queue := context.Background(), args[0], driverNamed(args[1]), args[2], args[3]
	silent := slog.New(slog.DiscardHandler)
	db, err := driver.open(dsn, 4)
	if err != nil {
		return err
	}
	store, err := db.newStore(ctx, transact.Config{Logger: silent})
	if err != nil {
		return err
	}
	conn, err := broker.Dialer{Logger: silent}.Dial(ctx, url)
	if err != nil {
		return err
	}
	eachSecond, err := cron.Parse("* * * * * *", "UTC")
	if err != nil {
		return err
	}
	c, err := consumer.New(ctx, conn, consumer.Config{Queue: queue})
	if err != nil {
		return err
	}
	all, ctx := errgroup.WithContext(ctx)
	all.Go(func() error { return store.Relay(ctx, conn, transact.RelayConfig{}) })
	all.Go(func() error {
		return store.Repeat(ctx, transact.Periodic{Name: "tick", Schedule: eachSecond, Outgoing: transact.Outgoing{RoutingKey: queue}})
	})
	all.Go(func() error {
		return c.Run(ctx, store.Wrap(transact.Inbox{}, func(ctx context.Context, tx txn, e *envelope.Envelope) error {
			err := tx.exec(ctx, "INSERT INTO effects VALUES ($1, $2)", e.Timestamp.Unix(), time.Since(e.Timestamp).Milliseconds())
			return errors.Join(err, e.Ack())
		}))
	})
	return all.Wait()
}

func TestPeriodicEffectsAreOnceThroughKills(t *testing.T) {
	eachEmptyVault(t, periodicEffectsAreOnce, "postgres", "pgx", "mariadb", "mysql")
}

func periodicEffectsAreOnce(t *testing.T, v *vault) {
	v.fill(0)
	v.ctx = t.Context()
	v.must(v.db.migrate(v.ctx))
	// The inbox would hide a tick that is enqueued twice, so a trigger records each.
	v.exec("CREATE TABLE effects (tick bigint, late_ms bigint); CREATE TABLE enqueued (message text)")
	if v.dialect == transact.MySQL {
		v.exec("CREATE TRIGGER record AFTER INSERT ON ackq_outbox FOR EACH ROW INSERT INTO enqueued VALUES (NEW.message)")
	} else {
		v.exec(`CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO enqueued VALUES (NEW.message); RETURN NEW; END';
			CREATE TRIGGER record AFTER INSERT ON ackq_outbox FOR EACH ROW EXECUTE FUNCTION record()`)
	}
	var replicas [3]*exec.Cmd
	spawn := func(i int) {
		replicas[i] = childCommand(t, "periodic", v.url, v.name, v.dsn, v.queue)
		replicas[i].Stderr = os.Stderr
		v.must(replicas[i].Start())
	}
	for i := range replicas {
		spawn(i)
	}
	rig.Eventually(t, "the first tick is handled", func() bool { return v.rows("effects") > 0 })
	first := v.number("SELECT since FROM ackq_periodic")/1000 + 1
	last, kills := first+*periodicTicks-1, 0
	for time.Now().Unix() < int64(last) {
		// The work on a tick takes a few milliseconds, so that is when a kill can do harm.
		time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second + rand.N(20*time.Millisecond))))
		victims := rand.Perm(len(replicas))[:[]int{1, 1, 1, 2, 3}[rand.N(5)]]
		for _, i := range victims {
			v.must(replicas[i].Process.Kill())
		}
		for _, i := range victims {
			_ = replicas[i].Wait()
			spawn(i)
			kills++
		}
	}
	within := fmt.Sprintf(" FROM effects WHERE tick BETWEEN %d AND %d", first, last)
	rig.Eventually(t, "every tick is handled", func() bool { return v.number("SELECT count(DISTINCT tick)"+within) == *periodicTicks })
	rig.Eventually(t, "what a killed relay had leased is sent again", func() bool {
		return v.rows(fmt.Sprint("ackq_outbox WHERE created_at < ", (last+1)*1000)) == 0 && mq.Ready(t, v.queue) == 0
	})
	effects, twice := v.number("SELECT count(*)"+within), v.number("SELECT count(*) - count(DISTINCT message) FROM enqueued")
	if early := v.number("SELECT count(*)" + within + " AND late_ms < 0"); effects != *periodicTicks || twice != 0 || early != 0 {
		t.Errorf("%d ticks had %d effects; %d were enqueued twice, and %d came early", *periodicTicks, effects, twice, early)
	}
	v.holds(v.dlq, 0)
	t.Logf("%d ticks, %d kills, %d effects; late by %d ms in the median, and %d ms at most", *periodicTicks, kills, effects,
		v.number(fmt.Sprint("SELECT late_ms", within, " ORDER BY late_ms LIMIT 1 OFFSET ", (effects-1)/2)), v.number("SELECT max(late_ms)"+within))
}
