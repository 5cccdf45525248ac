package integration_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/go-sql-driver/mysql"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/stream"
	"github.com/ackq/ackq/transact"
)

func init() { children["bank"] = childBank }

var pipelineDrivers = flag.String("pipeline", "pgx", "the drivers of TestPipelineIsExact, with commas; each takes a minute")

type transfer struct{ From, To, Cents int }

const bankAccounts, bankTransfers = 100, 10_000

// childBank runs both stages and a relay until it is killed. Nothing in its
// tables is unique, so only the inbox keeps an effect from happening twice.
func childBank(args []string) error {
	ctx, url, driver, dsn := context.Background(), args[0], driverNamed(args[1]), args[2]
	source, transfers, exchange, receipts := args[3], args[4], args[5], args[6]
	silent := slog.New(slog.DiscardHandler)
	_ = mysql.SetLogger(&mysql.NopLogger{})
	db, err := driver.open(dsn, 16)
	if err != nil {
		return err
	}
	store, err := backoff.RetryWithData(func() (txStore, error) { return db.newStore(ctx, transact.Config{Logger: silent}) },
		backoff.WithMaxRetries(backoff.NewConstantBackOff(100*time.Millisecond), 100)) // a fault can come while it starts
	if err != nil {
		return err
	}
	conn, err := broker.Dialer{Logger: silent}.Dial(ctx, url)
	if err != nil {
		return err
	}
	move := store.Wrap(transact.Inbox{}, func(ctx context.Context, tx txn, e *envelope.Envelope) error {
		var t transfer
		if err := json.Unmarshal(e.Body, &t); err != nil {
			return err
		}
		if t.From > t.To { // in one order, against deadlocks
			t = transfer{t.To, t.From, -t.Cents}
		}
		debit := tx.exec(ctx, "UPDATE accounts SET cents = cents - $1, receipts = receipts + 1 WHERE id = $2", t.Cents, t.From)
		credit := tx.exec(ctx, "UPDATE accounts SET cents = cents + $1 WHERE id = $2", t.Cents, t.To)
		number, counted := tx.number(ctx, "SELECT receipts FROM accounts WHERE id = $1", t.From)
		receipt := transact.Outgoing{Exchange: exchange, Key: fmt.Sprint(t.From)}
		receipt.Body, receipt.CorrelationID, receipt.Type = []byte(e.ID), receipt.Key, fmt.Sprint(number)
		return errors.Join(debit, credit, counted, store.Enqueue(ctx, tx, receipt), e.Ack())
	})
	file := store.Wrap(transact.Inbox{}, func(ctx context.Context, tx txn, e *envelope.Envelope) error {
		return errors.Join(tx.exec(ctx, "INSERT INTO receipts VALUES ($1)", string(e.Body)), e.Ack())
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
		t.Skip("it takes a minute for each database")
	}
	t.Parallel()
	for name := range strings.SplitSeq(*pipelineDrivers, ",") { // one at a time, since each keeps the processors busy
		if !rig.Wanted(name) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			for _, source := range []string{"queue", "stream"} {
				t.Run(source, func(t *testing.T) {
					t.Parallel()
					runBank(t, driverNamed(name), source)
				})
			}
		})
	}
}

func runBank(t *testing.T, driver sqlDriver, source string) {
	const n, kills = bankTransfers, 20
	server := rig.OwnDatabase(t, driver.server)
	dsn := server.Empty(t)
	v := newVault(newBed(t, "quorum"), driver, strings.Replace(dsn, server.Addr(), server.DirectAddr(), 1))
	v.ctx = t.Context()
	v.must(v.db.migrate(v.ctx))
	dbLinks, err := proxy.New(server.Addr())
	v.must(err)
	t.Cleanup(dbLinks.Close)
	dead := v.dlq
	if source == "stream" {
		newCreekOn(v.bed, stream.Options{})
		dead = v.queue + "@g.dlq"
	} else {
		v.fill(0)
	}
	want := v.publishTransfers()

	// Each receipt also goes to a queue with no consumer, which keeps the order of arrival.
	exchange, receipts, arrivals := mq.Exchange(t), mq.Queue(t), mq.Queue(t)
	ch := mq.Channel(t)
	v.must(ch.ExchangeDeclare(exchange, amqp.ExchangeFanout, true, false, false, false, nil))
	for _, queue := range []string{receipts, arrivals} {
		c, err := consumer.New(v.ctx, v.conn, consumer.Config{Queue: queue})
		v.must(err)
		v.must(errors.Join(c.Close(v.ctx), ch.QueueBind(queue, "", exchange, false, nil)))
	}

	spawn := func() *exec.Cmd {
		cmd := childCommand(t, "bank", v.url, v.name, strings.Replace(v.dsn, server.DirectAddr(), dbLinks.Addr(), 1), source, v.queue, exchange, receipts)
		cmd.Stderr = os.Stderr
		v.must(cmd.Start())
		return cmd
	}
	moved := func() int {
		if driver.server == rig.PgBouncer {
			server.RestartIfEnded(t) // 1.18 crashes if a client goes away while it cancels a query
		}
		return v.rows("ackq_inbox WHERE consumer <> '" + receipts + "'")
	}
	crew := []*exec.Cmd{spawn(), spawn()}
	for kill := range kills {
		rig.Eventually(t, "work has gone on", func() bool { return moved() > (kill+1)*n/(kills+4) })
		switch {
		case kill == kills/2:
			server.Crash(t)
			v.connect()
		case kill%4 == 0:
			dbLinks.Cut()
		case kill%4 == 1:
			v.proxy.Cut()
		}
		if moved() == n {
			t.Fatalf("kill %d came after the last transfer", kill)
		}
		_ = crew[kill%2].Process.Kill()
		_ = crew[kill%2].Wait()
		crew[kill%2] = spawn()
	}

	rig.Eventually(t, "every transfer is made", func() bool { return moved() >= n })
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
	checkReceiptOrder(t, mq.Take(t, arrivals, mq.Ready(t, arrivals)))
}

// publishTransfers makes the bank's tables, publishes each transfer twice, and returns the balances that must result.
func (v *vault) publishTransfers() (balances []int) {
	accounts := make([]string, bankAccounts)
	for id := range accounts {
		accounts[id] = fmt.Sprintf("(%d, 0, 0)", id)
	}
	v.exec("CREATE TABLE receipts (transfer text); CREATE TABLE accounts (id integer PRIMARY KEY, cents integer, receipts integer); " +
		"INSERT INTO accounts VALUES " + strings.Join(accounts, ", "))
	var messages []amqp.Publishing
	balances, random := make([]int, bankAccounts), rand.New(rand.NewPCG(1, 2))
	for i := range bankTransfers {
		from, to, cents := random.IntN(bankAccounts), random.IntN(bankAccounts), 1+random.IntN(9999)
		balances[from] -= cents
		balances[to] += cents
		m := amqp.Publishing{MessageId: fmt.Sprint("t", i), DeliveryMode: amqp.Persistent, Body: fmt.Appendf(nil, `{"From":%d,"To":%d,"Cents":%d}`, from, to, cents)}
		messages = append(messages, m, m)
		other := len(messages) - 1 - random.IntN(min(len(messages), 1+i%2*200)) // half are side by side, and half apart
		messages[len(messages)-1], messages[other] = messages[other], m
	}
	mq.Publish(v.t, "", v.queue, messages...)
	return balances
}

// checkReceiptOrder checks that the receipts of each account first arrived as numbers 1, 2, 3 and so on.
func checkReceiptOrder(t *testing.T, arrivals []amqp.Delivery) {
	seen, latest := map[string]bool{}, map[string]int{}
	for _, d := range arrivals {
		if seen[d.MessageId] {
			continue
		}
		seen[d.MessageId] = true
		if latest[d.CorrelationId]++; d.Type != fmt.Sprint(latest[d.CorrelationId]) {
			t.Fatalf("receipt %s of account %s came in place %d", d.Type, d.CorrelationId, latest[d.CorrelationId])
		}
	}
	if len(seen) != bankTransfers {
		t.Errorf("%d receipts arrived, want %d", len(seen), bankTransfers)
	}
	t.Logf("%d receipts arrived in order, and %d were repeated", len(seen), len(arrivals)-len(seen))
}
