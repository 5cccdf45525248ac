package main

import (
	"database/sql"
	"encoding/json"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/transact"
)

// A box is an outbox in SQLite that no relay reads. Its messages are numbered from 1.
type box struct {
	*scene
	db       *sql.DB
	database string // the flag
}

func newBox(t *testing.T, messages ...transact.Outgoing) *box {
	b := &box{scene: newScene(t)}
	path := b.outbox("later")
	var err error
	b.db, err = sql.Open("sqlite", path+"?_pragma=synchronous(off)&_pragma=busy_timeout(10000)")
	b.must(err)
	t.Cleanup(func() { _ = b.db.Close() })
	store, err := transact.New(b.ctx, b.db, transact.Config{})
	b.must(err)
	tx, err := b.db.BeginTx(b.ctx, nil)
	b.must(err)
	for _, m := range messages {
		b.must(store.Enqueue(b.ctx, tx, m))
	}
	b.must(tx.Commit())
	b.database = "--database=" + path
	return b
}

func receipts(keys ...string) (all []transact.Outgoing) {
	for _, key := range keys {
		all = append(all, transact.Outgoing{Message: envelope.Message{ID: "m", Type: "receipt", Body: []byte("hi")}, RoutingKey: "gone", Key: key})
	}
	return all
}

// farAhead is a time in ackq_outbox.held_until.
const farAhead = 1 << 50

func (b *box) setAside(cause string, seqs ...int) {
	for _, seq := range seqs {
		_, err := b.db.ExecContext(b.ctx, "UPDATE ackq_outbox SET attempts = 3, error = ?, held_until = ? WHERE seq = ?", cause, farAhead, seq)
		b.must(err)
	}
}

// has checks the numbers of the rows that meet a condition.
func (b *box) has(condition, want string, args ...any) {
	b.Helper()
	var got string
	b.must(b.db.QueryRowContext(b.ctx, "SELECT coalesce(group_concat(seq ORDER BY seq), '') FROM ackq_outbox WHERE "+condition, args...).Scan(&got))
	if got != want {
		b.Fatalf("the rows with %s are %q, want %q", condition, got, want)
	}
}

func (b *box) run(p process, line string) *call {
	return b.start(p, slices.Concat([]string{"outbox", b.database}, strings.Fields(line))...)
}

func (b *box) ackq(line string) *call { return b.run(input(""), line) }

func TestOutboxStatusAndList(t *testing.T) {
	b := newBox(t, receipts("a", "a", "a", "a", "b"+nasty, "")...)
	b.broker.RefuseConnections(true)
	b.ackq("list").exits(exitOK).says("no message is undeliverable")
	b.setAside("no route", 1)
	b.setAside("odd\n"+nasty, 5)
	_, err := b.db.ExecContext(b.ctx, "UPDATE ackq_outbox SET created_at = created_at - 7200000")
	b.must(err)

	b.ackq("status").exits(exitOK).prints("MESSAGES UNDELIVERABLE BLOCKED OLDEST SCHEDULED 6 2 3 2h0m", "s 1")
	b.ackq("status --json").exits(exitOK).prints(`{"messages":6,"undeliverable":2,"blocked":3,"scheduled":1,"oldest_ms":72`)
	b.ackq("list").exits(exitOK).prints("SEQ ENQUEUED KEY EXCHANGE ROUTING KEY ATTEMPTS ERROR 1 20", "Z a - gone 3 no route 5 20", `odd\n\x1b`)
	b.ackq("list --json").exits(exitOK).prints(`{"seq":5,`)
	first := b.ackq("list --json --limit=1").exits(exitOK).prints(`{"seq":1,"enqueued_at":"20`,
		`"key":"a","exchange":"","routing_key":"gone","id":"m","type":"receipt","attempts":3,"error":"no route","body_bytes":2}`)
	if out := first.stdout.String(); strings.Count(out, "\n") != 1 {
		t.Errorf("it printed %s", out)
	}
}

func TestOutboxShowKeepsTheWholeMessage(t *testing.T) {
	m := envelope.Message{ID: "a", Type: "receipt", Body: []byte(nasty), Headers: map[string]any{"shard": int32(7), "odd": nasty}}
	b := newBox(t, transact.Outgoing{Message: m, Exchange: "orders", RoutingKey: "42", Partitions: 4, Key: "k\xff"}, receipts("")[0], receipts("")[0])
	b.setAside(nasty, 1, 3)
	b.ackq("show 1").exits(exitOK).prints("Seq 1 ID a Enqueued 20", `Key k\xff Exchange orders Routing key 42 Partitions 4 Type receipt`, "shard: 7", "Body 12 bytes")
	b.ackq("show 3 --body-only").exits(exitOK).prints("hi")
	b.ackq("show 2").exits(exitNotFound).says("no undeliverable message has the SEQ 2")

	line := b.ackq("show 1 --json").exits(exitOK).prints(`{"seq":1,`, `"key":{"base64":"a/8="},"partitions":4,"version":1,`).stdout.String()
	b.start(input(line), "publish", "q", "--from-export").exits(exitOK)
	if got := b.messages("q")[0]; !json.Valid([]byte(line)) || got.ID != m.ID || string(got.Body) != nasty || !reflect.DeepEqual(got.Headers, m.Headers) {
		t.Errorf("%s came back as %+v", line, got)
	}
}

func TestOutboxRetry(t *testing.T) {
	b := newBox(t, receipts("", "", "", "")...)
	b.setAside("no route", 1, 2, 3)
	b.ackq("retry 4 2 2").exits(exitNotFound).prints("ended the wait of 1 undeliverable message").says("SEQ 4;")
	b.has("held_until = ?", "1,3", farAhead)
	b.ackq("retry --all --json").exits(exitOK).prints(`{"action":"retry","count":3,"not_found":[],"dry_run":false,"complete":true}`)
	b.has("held_until = ?", "", farAhead)
	b.has("attempts > 0", "1,2,3")
}

func TestOutboxDiscard(t *testing.T) {
	b := newBox(t, receipts("", "", "", "", "")...)
	b.setAside("no route", 1, 2, 3, 4)
	answer := func(text string) process { return process{stdin: strings.NewReader(text), stdinIsTerminal: true} }
	b.run(input("y\n"), "discard 1").exits(exitUsage).says("--yes")
	b.run(answer("\n"), "discard --all").exits(exitFailed).says("Delete 4 undeliverable messages of the outbox for good?", "nothing was deleted")
	b.ackq("discard --all --dry-run").exits(exitOK).prints("would discard 4 undeliverable messages")
	b.ackq("discard 1 --dry-run --yes").exits(exitOK).prints("would discard 1 ")
	b.has("true", "1,2,3,4,5")

	b.run(answer("y\n"), "discard 2 5").exits(exitNotFound).prints("discarded 1 ").says("Delete 1 undeliverable message of", "SEQ 5;")
	b.ackq("discard 5 3 -y --json").exits(exitNotFound).prints(`{"action":"discard","count":1,"not_found":[5],"dry_run":false,"complete":true}`)
	b.has("true", "1,4,5")
	b.ackq("discard --all -y").exits(exitOK).prints("discarded 2 ")
	b.run(answer(""), "discard --all").exits(exitOK).prints("discarded 0 ")
	b.has("true", "5")
}

func TestOutboxDiscardTakesOnlyWhatWasConfirmed(t *testing.T) {
	b := newBox(t, receipts("", "", "", "")...)
	b.setAside("no route", 2, 3)
	stdin, typed := io.Pipe()
	c := b.run(process{stdin: stdin, stdinIsTerminal: true}, "discard --all")
	c.awaitNote("Delete 2 undeliverable messages")
	b.setAside("no route", 1, 4)
	b.ackq("discard 3 --yes").exits(exitOK)
	_, _ = io.WriteString(typed, "yes\n")
	c.exits(exitOK).prints("discarded 1 ").says("1 more meanwhile")
	b.has("true", "1,4")
}

func TestOutboxDiscardSaysHowFarItGot(t *testing.T) {
	b := newBox(t, receipts("", "", "")...)
	b.setAside("no route", 1, 2, 3)
	_, err := b.db.ExecContext(b.ctx, "CREATE TRIGGER keep BEFORE DELETE ON ackq_outbox WHEN old.seq = 2 BEGIN SELECT raise(ABORT, 'kept'); END")
	b.must(err)
	b.ackq("discard --all --yes --json").exits(exitFailed).prints(`"count":1,`, `"complete":false`).says("message 2: ", "kept")
	b.has("true", "2,3")
}

func TestWrongUsageOfOutbox(t *testing.T) {
	b := newBox(t)
	for line, want := range map[string]string{
		"retry": "or --all", "discard -y 1 --all": "or --all", "retry order-42": "SEQ column", "show 0": "SEQ column", "show": "takes SEQ",
		"discard -y 1 99999999999999999999": "SEQ column", "show 1 --json --body-only": "leave out --json", "list --limit=-1": "whole number",
	} {
		b.ackq(line).exits(exitUsage).says(want)
	}
	b.scene.ackq("outbox", "status").exits(exitUsage).says("ACKQ_DATABASE_URL", "mysql://")
}
