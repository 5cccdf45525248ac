package main

import (
	"database/sql"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/transact"
)

// outbox returns the path of an SQLite file in which a message waits under each key, in that order.
func (s *scene) outbox(keys ...string) string {
	path := filepath.Join(s.TempDir(), "my shop.db")
	db, err := sql.Open("sqlite", path+"?_pragma=synchronous(off)")
	s.must(err)
	s.must(transact.Migrate(s.ctx, db))
	store, err := transact.New(s.ctx, db, transact.Config{})
	s.must(err)
	tx, err := db.BeginTx(s.ctx, nil)
	s.must(err)
	for i, key := range keys {
		s.must(store.Enqueue(s.ctx, tx, transact.Outgoing{
			Message: envelope.Message{ID: "m", Type: "remind", Body: []byte("hi")}, RoutingKey: "q",
			ScheduleKey: key, NotBefore: time.Date(2099, 1, 1+i, 0, 0, 0, 0, time.UTC),
		}))
	}
	s.must(errors.Join(tx.Commit(), db.Close()))
	return path
}

func TestScheduled(t *testing.T) {
	s := newScene(t)
	path := s.outbox("unpaid/1", "unpaid/2", "odd\x1b[2J\u202e")
	database := "--database=" + path
	s.ackq("scheduled", "list", database).exits(exitOK).prints("2099-01-01T00:00:00Z unpaid/1 - q remind 2 2099-01-02", "odd")
	s.ackq("scheduled", "cancel", database, "typo", "unpaid/1").exits(exitNotFound).prints("cancelled unpaid/1").says(`"typo"`)
	for _, address := range []string{path, "sqlite://" + path, "file:" + path + "?_pragma=foreign_keys(1)", " " + path + "\r\n"} {
		out := s.start(process{env: []string{"ACKQ_DATABASE_URL=" + address}}, "scheduled", "list", "--json", "--limit=1").exits(exitOK).stdout.String()
		if want := `{"key":"unpaid/2","due":"2099-01-02T00:00:00Z","exchange":"","routing_key":"q","id":"m","type":"remind","body_bytes":2}` + "\n"; out != want {
			t.Errorf("%q printed %s", address, out)
		}
	}
	s.ackq("scheduled", "cancel", database, "unpaid/2", "--json").exits(exitOK).prints(`{"key":"unpaid/2","cancelled":true}`)

	s.ackq("scheduled", "list", database+"2").exits(exitNotFound)
	s.must(os.WriteFile(path+"2", nil, 0o600))
	s.ackq("scheduled", "list", database+"2").exits(exitFailed).says("check that this is the outbox's database")
}

func TestTheDatabasesPasswordIsNeverShown(t *testing.T) {
	s := newScene(t)
	l, err := net.Listen("tcp", "127.0.0.1:0") // it never answers
	s.must(err)
	defer func() { _ = l.Close() }()
	host, port, _ := net.SplitHostPort(l.Addr().String())
	at := "@" + l.Addr().String() + "/shop"
	for address, code := range map[string]exitCode{
		"postgres://app:s3cret" + at: exitUnavailable, "postgres://app" + at + "?password=s3cret": exitUnavailable,
		"host=" + host + " port=" + port + " password='s3cret s3cret'": exitUnavailable,
		"postgres://app:s3cret/s3cret" + at:                            exitUsage, "postgres://app:s3cret%zz" + at: exitUsage,
		"mysql://app:s3cret" + at: exitUnavailable, "app:s3cret@tcp(" + l.Addr().String() + ")/shop": exitUnavailable,
		"mariadb://app" + at + "?password=s3cret": exitUsage, "mysql://app:s3cret/s3cret" + at: exitUsage,
		"app:s3cret": exitUsage, "oracle://app:s3cret" + at: exitUsage,
		"app:s3cret" + at: exitUsage, "host=" + host + " password=s3cret s3cret": exitUsage,
	} {
		for _, c := range []*call{
			s.ackq("scheduled", "list", "--timeout=50ms", "--database", address),
			s.start(process{env: []string{"ACKQ_DATABASE_URL=" + address}}, "scheduled", "cancel", "k", "--timeout=50ms"),
		} {
			if said := c.exits(code).stderr.String(); strings.Contains(said, "s3cret") {
				t.Errorf("for %q it said %s", address, said)
			}
		}
	}
	if env := baseEnv([]string{"ACKQ_DATABASE_URL=postgres://app:s3cret" + at, "ACKQ_CONSOLE_PASSWORD=s3cret"}, defaultURL); strings.Contains(strings.Join(env, " "), "s3cret") {
		t.Errorf("the program of work gets %q", env)
	}
}
