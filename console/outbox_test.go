package console

import (
	"bytes"
	"database/sql"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/transact"
)

// newOutboxScene has an outbox in SQLite that no relay reads. Its messages are numbered
// from 1, and all but the last are set aside.
func newOutboxScene(t *testing.T, cfg Config, cause string, messages ...transact.Outgoing) (*scene, *sql.DB) {
	s := newScene(t, Config{})
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "shop.db")+"?_pragma=synchronous(off)")
	s.must(err)
	t.Cleanup(func() { _ = db.Close() })
	s.must(transact.Migrate(t.Context(), db))
	cfg.Outbox, err = transact.New(t.Context(), db, transact.Config{})
	s.must(err)
	tx, err := db.Begin()
	s.must(err)
	for _, m := range messages {
		s.must(cfg.Outbox.Enqueue(t.Context(), tx, m))
	}
	_, err = tx.Exec("UPDATE ackq_outbox SET attempts = 3, error = ?, held_until = 1 << 50, created_at = created_at - 7200000 WHERE seq < ?", cause, len(messages))
	s.must(err)
	s.must(tx.Commit())
	s.restart(cfg)
	return s, db
}

func receipts(n int) (all []transact.Outgoing) {
	for i := 1; i <= n; i++ {
		all = append(all, transact.Outgoing{Message: envelope.Message{ID: fmt.Sprint("receipt-", i)}, RoutingKey: "gone"})
	}
	return all
}

func TestTheOutboxIsPagedAndNeedsNoBroker(t *testing.T) {
	s, _ := newOutboxScene(t, Config{}, "no route", receipts(pageSize+2)...)
	s.broker.RefuseConnections(true)
	s.broker.DropConnections()
	s.until("it is down", func() bool { return !s.conn.Status().Connected })
	first := s.get("outbox").is(http.StatusOK, "Messages</dt><dd>52<", "Undeliverable</dt><dd>51<", "oldest</dt><dd>2 h<", "receipt-50<", "no route", "2 h ago")
	first.lacks("receipt-51<", "checkbox", "Discard")
	s.get(link("outbox", first.query("outbox"))).is(http.StatusOK, "receipt-51<", "Earlier").lacks("receipt-50<", "receipt-52<", "Later")
	s.get("outbox?page=3").is(http.StatusOK, "Nothing more is undeliverable")
	s.get("outbox-discard?seq=1").is(http.StatusForbidden, "read-only")
}

func TestRetryAndDiscardInTheOutbox(t *testing.T) {
	s, db := newOutboxScene(t, Config{Allow: allowAll}, "no route", receipts(4)...)
	has := func(condition, want string) {
		t.Helper()
		var got string
		if s.must(db.QueryRow("SELECT group_concat(seq ORDER BY seq) FROM ackq_outbox WHERE " + condition).Scan(&got)); got != want {
			t.Fatalf("the rows with %s are %s, want %s", condition, got, want)
		}
	}
	for _, query := range []string{"", "seq=1&seq=x", "seq=-1", strings.Repeat("seq=1&", pageSize+1)} {
		s.post("outbox-discard?"+query).is(http.StatusBadRequest, "tick")
	}
	s.get("outbox-discard?seq=1&seq=4").is(http.StatusOK, "Discard 1 undeliverable message?", "receipt-1<").lacks(`value="4"`)
	s.get("outbox-discard?seq=4").is(http.StatusConflict, "no longer there")
	s.post("outbox-retry?seq=2&seq=2").is(http.StatusOK, "Ended the wait of 1 undeliverable message.").lacks("already gone")
	has("held_until = 1 << 50", "1,3")
	has("true", "1,2,3,4")
	s.post("outbox-discard?seq=1&seq=4").is(http.StatusOK, "Discarded 1 undeliverable message. 1 had already gone.")
	has("true", "2,3,4")

	s.get("activity").is(http.StatusOK, "Retry 1 undeliverable message", "Discard 2 undeliverable messages", "alice")
	for _, want := range []string{"operator=alice", "action=outbox-retry", "action=outbox-discard", `detail="seq 1, 4"`, "count=1"} {
		if !strings.Contains(s.logged(), want) {
			t.Errorf("no %s in:\n%s", want, s.logged())
		}
	}
}

func TestTheOutboxIsRedactedAndStaysText(t *testing.T) {
	const odd = "<i>\u202e"
	redact := func(l *dlx.Letter) {
		if l.Headers["private"] == true {
			l.Body, l.RoutingKey = bytes.ReplaceAll(l.Body, []byte("secret"), []byte("hidden")), strings.ReplaceAll(l.RoutingKey, "secret", "hidden")
			l.Error = strings.ReplaceAll(l.Error, "secret cause", "hidden cause")
			delete(l.Headers, "private")
		}
	}
	m := transact.Outgoing{
		Message:  envelope.Message{ID: odd, Type: odd, Body: []byte("secret body" + odd), Headers: map[string]any{"private": true}},
		Exchange: odd, RoutingKey: "secret route" + odd, Key: "secret order" + odd,
	}
	s, _ := newOutboxScene(t, Config{Allow: allowAll, Redact: redact}, fmt.Sprintf("secret cause for key %q%s", m.RoutingKey, odd), m, m)
	s.get("outbox").is(http.StatusOK, "hidden body", "hidden route", "key hidden order", "hidden cause", `<i>\u202e`).lacks("secret", "<i>", "\u202e")
	s.get("outbox-discard?seq=1").is(http.StatusOK, "hidden cause").lacks("secret", "<i>", "\u202e")

	s.restart(Config{Outbox: s.console.cfg.Outbox, Redact: func(l *dlx.Letter) { panic(string(l.Body)) }})
	s.get("outbox").is(http.StatusInternalServerError, "Redact function panicked").lacks("secret")
}
