package recipes_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"

	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/integration/recipes/gormshop"
	"github.com/ackq/ackq/transact"
)

func TestGORM(t *testing.T) {
	t.Parallel()
	for _, kind := range []rig.DatabaseKind{rig.MySQL, rig.MariaDB, rig.PostgreSQL} {
		if !rig.Wanted(string(kind)) {
			continue
		}
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			for _, prepare := range []bool{false, true} {
				t.Run(fmt.Sprint("PrepareStmt=", prepare), func(t *testing.T) { testGORM(t, kind, prepare) })
			}
		})
	}
}

func testGORM(t *testing.T, kind rig.DatabaseKind, prepare bool) {
	runScenarios(t, func(t *testing.T) recipe { return openGORM(t, kind, prepare).recipe() })
	run := func(name string, test func(gormBed)) {
		t.Run(name, func(t *testing.T) { test(openGORM(t, kind, prepare)) })
	}
	run("handlers leave the shared DB alone", concurrentHandlers)
	run("a nested Transaction is a savepoint", nestedTransaction)
	run("SQLTx finds the transaction", ownTransaction)
	if kind != rig.PostgreSQL {
		run("a deadlock in a nested Transaction fails the message", ignoredDeadlock)
	}
}

type gormBed struct {
	*bed
	shop  *gormshop.Shop
	inbox transact.Inbox // for billThen
}

func openGORM(t *testing.T, kind rig.DatabaseKind, prepare bool) gormBed {
	b := newBed(t, kind)
	open := mysql.Open
	if kind == rig.PostgreSQL {
		open = postgres.Open
	}
	db, err := gorm.Open(open(b.dsn), &gorm.Config{PrepareStmt: prepare, Logger: logger.Discard})
	must(t, err)
	pool, err := db.DB()
	must(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	pool.SetMaxOpenConns(workers + 1)
	must(t, db.AutoMigrate(&gormshop.Order{}, &gormshop.Invoice{}))
	shop, err := gormshop.New(t.Context(), db, b.orderQueue, b.invoiceQueue)
	must(t, err)
	b.relay(shop.Store)
	return gormBed{bed: b, shop: shop}
}

func (b gormBed) recipe() recipe {
	return recipe{bed: b.bed, handler: b.shop.Handler(), placeOrder: b.shop.PlaceOrder, sendsTo: &b.shop.OrderQueue,
		billThen: func(f func() error) envelope.Handler {
			return b.billThen(func(context.Context, *gorm.DB, string) error { return f() })
		},
	}
}

// billThen returns a handler that calls Bill, and then f with a session in the same transaction.
func (b gormBed) billThen(f func(ctx context.Context, db *gorm.DB, order string) error) envelope.Handler {
	return b.shop.Store.Wrap(b.inbox, transact.JSON(func(ctx context.Context, tx *sql.Tx, e *envelope.Envelope, order gormshop.Order) error {
		if err := b.shop.Bill(ctx, tx, e, order); err != nil {
			b.Errorf("bill %s: %v", order.ID, err)
		}
		return f(ctx, gormshop.WithTx(ctx, b.shop.DB, tx), order.ID)
	}))
}

// write writes and sends an invoice in the transaction that db is in.
func (b gormBed) write(ctx context.Context, db *gorm.DB, order string) error {
	invoice := gormshop.Invoice{OrderID: order, Cents: price}
	if err := db.Create(&invoice).Error; err != nil {
		return err
	}
	tx, err := gormshop.SQLTx(db)
	if err != nil {
		return err
	}
	body := fmt.Appendf(nil, `{"ID": %d, "OrderID": %q, "Cents": %d}`, invoice.ID, order, price)
	return b.shop.Store.Enqueue(ctx, tx, transact.Outgoing{Message: envelope.Message{Body: body}, RoutingKey: b.invoiceQueue})
}

// meeting returns a function that waits until it has been called n times, or the test ends.
func (b gormBed) meeting(n int) (meet func()) {
	var mu sync.Mutex
	all, release := context.WithCancel(b.Context())
	b.Cleanup(release)
	return func() {
		mu.Lock()
		if n--; n == 0 {
			release()
		}
		mu.Unlock()
		<-all.Done()
	}
}

func concurrentHandlers(b gormBed) {
	before := b.shop.DB.Statement.ConnPool
	meet := b.meeting(workers)
	waitForRuns := b.consume(b.billThen(func(_ context.Context, db *gorm.DB, order string) error {
		meet() // every worker has a session before any uses it
		if err := db.Create(&gormshop.Order{ID: order, Cents: price}).Error; err != nil {
			return err
		}
		if order == "b" || order == "d" {
			return errRefused
		}
		return nil
	}))
	b.publish("a", "b", "c", "d")
	waitForRuns(workers)
	if after := b.shop.DB.Statement.ConnPool; after != before {
		b.Fatalf("the shared DB now runs on a %T", after)
	}
	b.wantRows("orders", "id", "a", "c")
	b.wantBilled("a", "c")
}

func nestedTransaction(b gormBed) {
	b.inbox.Isolation = sql.LevelReadCommitted // at MySQL's default, the two handlers can deadlock after a savepoint's rollback
	waitForRuns := b.consume(b.billThen(func(ctx context.Context, db *gorm.DB, order string) error {
		if err := db.Begin().Error; !errors.Is(err, gorm.ErrInvalidTransaction) {
			b.Errorf("Begin: got %v, want ErrInvalidTransaction", err)
		}
		err := db.Transaction(func(db *gorm.DB) error {
			if err := b.write(ctx, db, order+"2"); err != nil {
				return err
			}
			return errRefused
		})
		if !errors.Is(err, errRefused) {
			b.Errorf("Transaction: got %v, want the function's error", err)
		}
		if err := db.Transaction(func(db *gorm.DB) error { return b.write(ctx, db, order+"3") }); err != nil {
			b.Errorf("Transaction: %v", err)
		}
		if order == "b" {
			return errRefused
		}
		return nil
	}))
	b.publish("a", "b")
	waitForRuns(2)
	b.wantBilled("a", "a3")
}

func ownTransaction(b gormBed) {
	if _, err := gormshop.SQLTx(b.shop.DB); err == nil {
		b.Error("got a transaction from the shared DB")
	}
	for order, outcome := range map[string]error{"a": nil, "b": errRefused} {
		err := b.shop.DB.Transaction(func(db *gorm.DB) error {
			must(b.T, b.write(b.Context(), db, order))
			must(b.T, b.write(b.Context(), db.Session(&gorm.Session{PrepareStmt: true}), order+"2"))
			return outcome
		})
		if !errors.Is(err, outcome) {
			b.Fatalf("got %v, want %v", err, outcome)
		}
	}
	b.wantBilled("a", "a2")
}

// InnoDB ends a deadlock by rolling back more than the savepoint. A handler that ignored
// the error would otherwise ack a message whose invoice is gone.
func ignoredDeadlock(b gormBed) {
	must(b.T, b.shop.DB.Create([]gormshop.Order{{ID: "a"}, {ID: "b"}}).Error)
	other := map[string]string{"a": "b", "b": "a"}
	meet := b.meeting(2)
	waitForRuns := b.consume(b.billThen(func(_ context.Context, db *gorm.DB, order string) error {
		_ = db.Transaction(func(db *gorm.DB) error {
			if err := db.Model(&gormshop.Order{ID: order}).Update("cents", 1).Error; err != nil {
				return err
			}
			meet()
			return db.Model(&gormshop.Order{ID: other[order]}).Update("cents", 2).Error
		})
		return nil
	}))
	b.publish("a", "b")
	waitForRuns(2)
	b.wantBilled(other[b.deadLetter()])
}
