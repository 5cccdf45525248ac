package integration_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/transact"
)

// similarNames are equal under one of MySQL's collations, or as numbers.
var similarNames = []string{"resume", "Resume", "résumé", "re\u0301sume\u0301", "resume ", "resume  ", "ss", "ß", "😀", "😁", "1", "01"}

func TestTransactTellsSimilarNamesApart(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.fill(0)
		hourly, latest := v.hourlyFrom(30)
		for round := range 2 { // the second has only duplicates
			for i, name := range similarNames {
				ackqtest.Run(v.ctx, v.store.Wrap(transact.Inbox{Name: "n"}, v.effect(ackInTx)), envelope.Message{ID: name})
				ackqtest.Run(v.ctx, v.store.Wrap(transact.Inbox{Name: name}, v.effect(ackInTx)), envelope.Message{ID: "id"})
				v.must(v.store.Offsets().Save(v.ctx, name, map[string]int64{"s": int64(i)}))
				v.must(v.store.Offsets().Save(v.ctx, "g", map[string]int64{name: int64(i)}))
				if v.post(v.later(name, time.Hour)); round == 0 {
					v.ranUntil(name, hourly, latest)
				}
			}
		}
		n := len(similarNames)
		if got := fmt.Sprint(v.rows("effects"), v.rows("ackq_offsets"), v.rows("ackq_scheduled"), v.rows("ackq_periodic")); got != fmt.Sprint(2*n, 2*n, n, n) {
			t.Fatalf("%d names gave these numbers of effects, positions, scheduled and periodic messages: %s", n, got)
		}
		for i, name := range similarNames {
			if position, _, err := v.store.Offsets().Load(v.ctx, "g", name); position != int64(i) || err != nil {
				t.Errorf("%q is at %d, %v", name, position, err)
			}
			v.wantScheduled(nil, name, name)
			v.answers(true)(v.store.Cancel(v.ctx, nil, name))
		}

		// A message that is set aside holds up no similar key.
		v.exec("DELETE FROM ackq_outbox")
		v.post(outgoing(mq.Queue(t), similarNames[0], "unroutable"))
		v.relay(v.store, transact.RelayConfig{})
		v.logged("set aside")
		for _, key := range similarNames[1:] {
			v.post(outgoing(v.queue, key, key))
			v.wantSent(key)
		}
	})
}

// With this sql_mode, MySQL cuts a value that is too long for its column.
func TestMySQLRefusesANameThatItWouldCut(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.dsn += "&sql_mode=''"
		offsets, longest := v.newStore(v.open()).Offsets(), strings.Repeat("n", 1024)
		v.must(offsets.Save(v.ctx, longest, map[string]int64{longest: 1}))
		if err := offsets.Save(v.ctx, longest+"ame", map[string]int64{longest: 2}); err == nil || !strings.Contains(err.Error(), "at_most_1024_bytes") {
			t.Errorf("Save returned %v", err)
		}
	}, onMySQL...)
}

func TestMySQLNeedsAutocommit(t *testing.T) {
	eachVault(t, func(t *testing.T, v *vault) {
		v.dsn += "&autocommit=0"
		if _, err := v.open().newStore(v.ctx, transact.Config{}); err == nil || !strings.Contains(err.Error(), "add autocommit=1") {
			t.Errorf("New returned %v", err)
		}
	}, onMySQL...)
}

func TestTransactWorksWithCommonConnectionOptions(t *testing.T) {
	options := map[transact.Dialect][]string{
		transact.PostgreSQL: {"default_query_exec_mode=simple_protocol", "default_query_exec_mode=exec&timezone=Asia/Tokyo"},
		transact.MySQL: {
			"clientFoundRows=true&parseTime=true&time_zone='%2B09:00'", "interpolateParams=true&charset=utf8mb4",
			"charset=latin1&sql_mode=''", "interpolateParams=true&sql_mode='ANSI,NO_BACKSLASH_ESCAPES,TRADITIONAL'",
		},
	}
	t.Parallel()
	eachDriver(t, func(t *testing.T, d sqlDriver) {
		for i, option := range options[d.dialect] {
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				d.options = map[transact.Dialect]string{transact.PostgreSQL: "&", transact.MySQL: "?"}[d.dialect] + option
				dsn := d.emptyPlace(t)
				newVault(newBed(t, "quorum"), d, dsn).migrated().useEveryStatement()
			})
		}
	}, onServers...)
}

func (v *vault) useEveryStatement() {
	const odd = "\x00\xff'\\é😀"
	m := envelope.Message{ID: "zoë😀", Body: []byte(odd), Timestamp: time.Unix(1700000000, 0), Headers: map[string]any{"h": "\\'\"é😀"}}
	at := time.UnixMilli(time.Now().Add(time.Hour).UnixMilli())
	h := v.store.Wrap(transact.Inbox{Name: "é😀"}, func(ctx context.Context, tx txn, e *envelope.Envelope) error {
		return errors.Join(tx.exec(ctx, "INSERT INTO effects VALUES ('x')"), e.Ack(),
			v.store.Enqueue(ctx, tx, transact.Outgoing{RoutingKey: v.queue, Message: m, Key: odd, ScheduleKey: odd, NotBefore: at}))
	})
	v.exec("INSERT INTO ackq_periodic VALUES ('p', '@yearly UTC', 1, 1)")
	for range 2 {
		if r := ackqtest.Run(v.ctx, h, envelope.Message{ID: odd}); r.Outcome != envelope.Acked || v.rows("effects") != 1 {
			v.t.Fatalf("got %+v, with %d effects", r, v.rows("effects"))
		}
		v.answers(true)(v.store.Reschedule(v.ctx, nil, odd, at)) // the time that it has
		v.must(v.store.Offsets().Save(v.ctx, "é😀", map[string]int64{"s": 7}))
	}
	v.wantScheduled(nil, "", m.ID)
	if position, _, err := v.store.Offsets().Load(v.ctx, "é😀", "s"); position != 7 || err != nil {
		v.t.Errorf("the position is %d, %v", position, err)
	}

	v.relay(v.store, transact.RelayConfig{})
	v.answers(true)(v.store.Reschedule(v.ctx, nil, odd, time.Time{}))
	v.logged("set aside")
	for u, err := range v.store.Undeliverable(v.ctx) {
		if v.must(err); u.Key != odd || time.Since(u.EnqueuedAt).Abs() > 10*time.Minute {
			v.t.Errorf("it is listed as %+v", u)
		}
	}
	c := v.consumer()
	if e := v.next(c); !reflect.DeepEqual(e.Message, m) {
		v.t.Errorf("got %+v", e.Message)
	}
	v.repeat(v.periodic("p", v.cron("@yearly")))
	if e := v.next(c); !strings.HasPrefix(e.ID, "p@") {
		v.t.Errorf("got %s, want a tick", e.ID)
	}
	v.emptied()
}
