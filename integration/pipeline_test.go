package integration_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/transact"
)

func init() { children["bank"] = childBank }

type transfer struct{ From, To, Cents int }

// childBank runs both stages and a relay until it is killed. Nothing in its
// tables is unique, so only the inbox keeps an effect from happening twice.
func childBank(args []string) error {
	ctx, url, dsn, source, transfers, receipts := context.Background(), args[0], args[1], args[2], args[3], args[4]
	silent := slog.New(slog.DiscardHandler)
	db, err := sql.Open("pgx", dsn)
	if err != nil {
		return err
	}
	db.SetMaxIdleConns(16)
	store, err := transact.New(ctx, db, transact.Config{Logger: silent})
	if err != nil {
		return err
	}
	conn, err := broker.Dialer{Logger: silent}.Dial(ctx, url)
	if err != nil {
		return err
	}
	move := store.Wrap(transact.Inbox{}, transact.JSON(func(ctx context.Context, tx *sql.Tx, e *envelope.Envelope, t transfer) error {
		const update = "UPDATE accounts SET cents = cents + $1 WHERE id = $2"
		if t.From > t.To { // in one order, against deadlocks
			t = transfer{t.To, t.From, -t.Cents}
		}
		_, debit := tx.ExecContext(ctx, update, -t.Cents, t.From)
		_, credit := tx.ExecContext(ctx, update, t.Cents, t.To)
		receipt := transact.Outgoing{RoutingKey: receipts, Key: fmt.Sprint(t.From), Message: envelope.Message{Body: []byte(e.ID)}}
		return errors.Join(debit, credit, store.Enqueue(ctx, tx, receipt), e.Ack())
	}))
	file := store.Wrap(transact.Inbox{}, func(ctx context.Context, tx *sql.Tx, e *envelope.Envelope) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO receipts VALUES ($1)", string(e.Body))
		return errors.Join(err, e.Ack())
	})
	consume := func(queue string, h envelope.Handler) error {
		c, err := consumer.New(ctx, conn, consumer.Config{Queue: queue, Workers: 4})
		if err != nil {
			return err
		}
		return c.Run(ctx, h)
	}
	all, ctx := errgroup.WithContext(ctx)
	all.Go(func() error { return store.Relay(ctx, conn, transact.RelayConfig{}) })
	all.Go(func() error { return consume(receipts, file) })
	all.Go(func() error {
		if source == "queue" {
			return consume(transfers, move)
		}
		r, err := stream.New(ctx, conn, stream.Config{Stream: transfers, Group: "g", Store: store.Offsets(), Workers: 4})
		if err != nil {
			return err
		}
		return r.Run(ctx, move)
	})
	return all.Wait()
}

func TestPipelineIsExactThroughKillsCutsAndADatabaseCrash(t *testing.T) {
	mq.SkipIfEmbedded(t, "it is too long for a first run")
	if testing.Short() {
		t.Skip("it takes a minute")
	}
	t.Parallel()
	for _, source := range []string{"queue", "stream"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			const n, accounts, kills = 10_000, 100, 20
			pg, receipts := rig.OwnDatabase(t, rig.PostgreSQL), mq.Queue(t)
			v := &vault{bed: newBed(t, "quorum"), driver: "pgx", dsn: pg.Empty(t)}
			v.ctx, v.db = t.Context(), v.open()
			v.must(transact.Migrate(v.ctx, v.db))
			v.exec(fmt.Sprintf("CREATE TABLE receipts (transfer text); CREATE TABLE accounts (id integer PRIMARY KEY, cents integer); "+
				"INSERT INTO accounts SELECT generate_series(0, %d), 0", accounts-1))
			dead := v.dlq
			if source == "stream" {
				newCreekOn(v.bed, stream.Options{})
				dead = v.queue + "@g.dlq"
			} else {
				v.fill(0)
			}

			var messages []amqp.Publishing
			want, random := make([]int, accounts), rand.New(rand.NewPCG(1, 2))
			for i := range n {
				from, to, cents := random.IntN(accounts), random.IntN(accounts), 1+random.IntN(9999)
				want[from] -= cents
				want[to] += cents
				m := amqp.Publishing{MessageId: fmt.Sprint("t", i), DeliveryMode: amqp.Persistent, Body: fmt.Appendf(nil, `{"From":%d,"To":%d,"Cents":%d}`, from, to, cents)}
				messages = append(messages, m, m)
				other := len(messages) - 1 - random.IntN(min(len(messages), 1+i%2*200)) // half are side by side, and half apart
				messages[len(messages)-1], messages[other] = messages[other], m
			}
			mq.Publish(t, "", v.queue, messages...)

			spawn := func() *exec.Cmd {
				cmd := childCommand(t, "bank", v.url, v.dsn, source, v.queue, receipts)
				cmd.Stderr = os.Stderr
				v.must(cmd.Start())
				return cmd
			}
			moved := func() int { return v.rows("ackq_inbox WHERE consumer <> '" + receipts + "'") }
			crew := []*exec.Cmd{spawn(), spawn()}
			for kill := range kills {
				rig.Eventually(t, "work has gone on", func() bool { return moved() > (kill+1)*n/(kills+4) })
				if kill == kills/2 {
					pg.Crash(t)
					v.db = v.open()
				} else if kill%4 == 1 {
					v.proxy.Cut()
				}
				if moved() == n {
					t.Fatalf("kill %d came after the last transfer", kill)
				}
				_ = crew[kill%2].Process.Kill()
				_ = crew[kill%2].Wait()
				crew[kill%2] = spawn()
			}

			rig.Eventually(t, "every transfer is made", func() bool { return moved() == n })
			rig.Eventually(t, "every receipt is filed", func() bool {
				return v.rows("receipts") >= n && v.rows("ackq_outbox") == 0 && mq.Ready(t, receipts) == 0
			})
			rig.Eventually(t, "the duplicates are through", func() bool {
				return source == "queue" && mq.Ready(t, v.queue) == 0 || source == "stream" && v.number("SELECT settled FROM ackq_offsets") == 2*n-1
			})
			for id, cents := range want {
				if got := v.number(fmt.Sprint("SELECT cents FROM accounts WHERE id = ", id)); got != cents {
					t.Errorf("account %d has %d, want %d", id, got, cents)
				}
			}
			if all, distinct := v.rows("receipts"), v.number("SELECT count(DISTINCT transfer) FROM receipts"); all != n || distinct != n {
				t.Errorf("there are %d receipts, for %d transfers", all, distinct)
			}
			v.holds(dead, 0)
			v.holds(receipts+".dlq", 0)
		})
	}
}
