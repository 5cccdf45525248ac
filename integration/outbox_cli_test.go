//go:build unix

package integration_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/transact"
)

func TestCLIOutbox(t *testing.T) {
	t.Parallel()
	program := build(t, "cmd/ackq")
	for name, driver := range map[string]string{"sqlite": "sqlite", "postgres": "pgx", "mariadb": "mysql", "mysql": "mysql"} {
		if !rig.Wanted(name) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			dsn := "file:" + filepath.Join(t.TempDir(), "shop.db") + "?_pragma=busy_timeout(30000)"
			if name != "sqlite" {
				dsn = rig.SharedDatabase(t, rig.DatabaseKind(name)).Empty(t)
			}
			c := &outboxCLI{cli: &cli{newBed(t, "quorum"), program}, address: dsn}
			var err error
			c.db, err = sql.Open(driver, dsn)
			c.must(err)
			defer func() { c.must(c.db.Close()) }()
			c.must(transact.Migrate(c.ctx, c.db))
			c.store, err = transact.New(c.ctx, c.db, transact.Config{Logger: c.logs.Logger()})
			c.must(err)
			if c.retryAndDiscard(); driver == "mysql" {
				c.mysqlLogins(name)
			}
		})
	}
}

// An outboxCLI runs the program on one database.
type outboxCLI struct {
	*cli
	address string
	db      *sql.DB
	store   *transact.Store
}

func (c *outboxCLI) outbox(code int, want string, args ...string) string {
	c.t.Helper()
	return c.ackq("", code, want, slices.Concat([]string{"outbox", "--database", c.address}, args)...)
}

// relayUntil runs a relay until the status has these counts. It then makes the waits
// of the undeliverable messages so long that only a retry ends them.
func (c *outboxCLI) relayUntil(messages, undeliverable, blocked int) {
	c.t.Helper()
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- c.store.Relay(ctx, c.conn, transact.RelayConfig{PollInterval: 50 * time.Millisecond}) }()
	want := fmt.Sprintf(`{"messages":%d,"undeliverable":%d,"blocked":%d,"scheduled":1,`, messages, undeliverable, blocked)
	rig.Eventually(c.t, "the status is "+want, func() bool { return strings.HasPrefix(c.outbox(0, "", "status", "--json"), want) })
	cancel()
	c.must(<-done)
	_, err := c.db.ExecContext(c.ctx, "UPDATE ackq_outbox SET held_until = held_until + 3600000 WHERE attempts > 0")
	c.must(err)
}

func (c *outboxCLI) retryAndDiscard() {
	const binary = "\x00\xff\x1b[2J"
	late, never := mq.Queue(c.t), mq.Queue(c.t)
	c.must(c.conn.DeclareQueue(c.ctx, c.queue, broker.QueueOptions{}))
	c.outbox(0, `{"messages":0,"undeliverable":0,"blocked":0,"scheduled":0,"oldest_ms":0}`, "status", "--json")
	tx, err := c.db.BeginTx(c.ctx, nil)
	c.must(err)
	for i, out := range []transact.Outgoing{
		{RoutingKey: late}, {RoutingKey: never, Key: "zoë"}, {RoutingKey: never, Key: "zoë"}, {RoutingKey: c.queue, Key: "zoë"},
		{RoutingKey: c.queue, ScheduleKey: "later", NotBefore: time.Now().Add(time.Hour)},
	} {
		out.Message = envelope.Message{ID: fmt.Sprint("m", i+1), Body: []byte(binary)}
		c.must(c.store.Enqueue(c.ctx, tx, out))
	}
	c.must(tx.Commit())
	c.relayUntil(4, 2, 2)
	c.outbox(0, "no queue for the message", "list")
	c.outbox(0, `"key":"zoë"`, "list", "--json")
	kept := c.outbox(0, `"id":"m2"`, "show", "2", "--json")

	c.must(c.conn.DeclareQueue(c.ctx, late, broker.QueueOptions{}))
	c.outbox(3, "ended the wait of 1 ", "retry", "1", "3")
	c.outbox(0, "ended the wait of 1 ", "retry", "1")
	c.relayUntil(3, 1, 2)
	c.holds(late, 1)

	c.outbox(2, "--yes", "discard", "--all")
	c.outbox(0, "discarded 1 ", "discard", "--all", "--yes")
	c.relayUntil(2, 1, 1)
	c.outbox(3, `"count":1,"not_found":[4]`, "discard", "3", "4", "--yes", "--json")
	c.relayUntil(0, 0, 0)
	c.ackq(kept, 0, "published 1 message", "publish", c.queue, "--from-export")
	if got := mq.Take(c.t, c.queue, 2); got[0].MessageId != "m4" || got[1].MessageId != "m2" || string(got[1].Body) != binary {
		c.t.Errorf("the queue got %+v", got)
	}
	c.ackq("", 0, "cancelled later", "scheduled", "cancel", "later", "--database", c.address)
}

// mysqlLogins tries both forms of the address, with a password that has every awkward character.
func (c *outboxCLI) mysqlLogins(scheme string) {
	const password = "s3cret@/:?#%( ://s3cret"
	cfg, err := mysql.ParseDSN(c.address)
	c.must(err)
	user := cfg.DBName
	exec := func(format string, args ...any) {
		_, err := c.db.ExecContext(c.ctx, fmt.Sprintf(format, args...))
		c.must(err)
	}
	exec("CREATE USER %s IDENTIFIED BY '%s'", user, password)
	defer exec("DROP USER %s", user)
	exec("GRANT SELECT ON %s.* TO %s", cfg.DBName, user)

	asURL := func(login *url.Userinfo) string {
		return (&url.URL{Scheme: scheme, User: login, Host: cfg.Addr, Path: cfg.DBName}).String()
	}
	place := fmt.Sprintf("@tcp(%s)/%s?parseTime=true&charset=utf8mb4", cfg.Addr, cfg.DBName)
	for _, c.address = range []string{asURL(url.UserPassword(user, password)), user + ":" + password + place} {
		c.outbox(0, "MESSAGES", "status")
		c.outbox(1, "denied", "discard", "1", "--yes")
	}
	for _, address := range []string{asURL(url.UserPassword(user, "s3cret")), user + ";s3cret" + place} {
		cmd := c.command("outbox", "status", "--database", address)
		c.ended(cmd, cmd.Run(), 4)
		if said := fmt.Sprint(cmd.Stderr); strings.Contains(said, "s3cret") || !strings.Contains(said, "refused the user or the password") {
			c.t.Errorf("for %s it said %s", address, said)
		}
	}
}
