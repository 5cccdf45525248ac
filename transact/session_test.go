package transact

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/hook"
)

var errHandler = errors.New("the handler failed")

// A source takes the verdict of an Envelope in place of a consumer.
type source struct {
	origin   hook.Origin
	verdict  envelope.Verdict
	onDecide func()
}

func (s *source) Origin() hook.Origin          { return s.origin }
func (s *source) Verdict() envelope.Verdict    { return s.verdict }
func (s *source) Commit(context.Context) error { return nil }

func (*source) Progress()                 {}
func (*source) Draining() <-chan struct{} { return nil }

func (s *source) Decide(v envelope.Verdict) error {
	if s.verdict = v; s.onDecide != nil {
		s.onDecide()
	}
	return nil
}

func (s *source) envelope(id string) *envelope.Envelope {
	e := &envelope.Envelope{Message: envelope.Message{ID: id}, Queue: "q"}
	hook.Attach[envelope.Verdict](e, s)
	return e
}

func (s *source) want(t *testing.T, want envelope.Verdict) {
	t.Helper()
	if s.verdict != want {
		t.Errorf("the verdict is %+v, want %+v", s.verdict, want)
	}
}

var acked = envelope.Verdict{Outcome: envelope.Acked}

// writing returns a Handler that adds name to the table "writes", and then calls finish.
func writing(t *testing.T, name string, finish func(*envelope.Envelope) error) Handler {
	return func(_ context.Context, tx *sql.Tx, e *envelope.Envelope) error {
		exec(t, tx, "INSERT INTO writes VALUES ($1)", name)
		return finish(e)
	}
}

func TestOnlyAnAckWithNoErrorCommits(t *testing.T) {
	type E = *envelope.Envelope
	for name, c := range map[string]struct {
		auto    bool
		finish  func(E) error
		want    envelope.Verdict
		wantErr error
	}{
		"ack":             {finish: E.Ack, want: acked},
		"ack, then error": {finish: func(e E) error { _ = e.Ack(); return errHandler }, wantErr: errHandler},
		"no verdict":      {finish: func(E) error { return nil }},
		"retry":           {finish: func(e E) error { return e.Retry(errHandler) }, want: envelope.Verdict{Outcome: envelope.Retried, Cause: errHandler, Delay: hook.ByPolicy}},
		"retry after":     {finish: func(e E) error { return e.RetryAfter(time.Hour, errHandler) }, want: envelope.Verdict{Outcome: envelope.Retried, Cause: errHandler, Delay: time.Hour}},
		"postpone":        {finish: func(e E) error { return e.Postpone(time.Hour) }, want: envelope.Verdict{Outcome: envelope.Postponed, Delay: time.Hour}},
		"dead-letter":     {finish: func(e E) error { return e.DeadLetter(errHandler) }, want: envelope.Verdict{Outcome: envelope.DeadLettered, Cause: errHandler}},
		"first one wins":  {finish: func(e E) error { _ = e.Requeue(); return e.Ack() }, want: envelope.Verdict{Outcome: envelope.Requeued}, wantErr: envelope.ErrFinalized},
		"commit, then error": {
			finish: func(e E) error { return errors.Join(e.Commit(t.Context()), errHandler) }, want: acked, wantErr: errHandler,
		},
		"Auto, nil":             {auto: true, finish: func(E) error { return nil }, want: acked},
		"Auto, error":           {auto: true, finish: func(E) error { return errHandler }, wantErr: errHandler},
		"Auto, refused verdict": {auto: true, finish: func(e E) error { _ = e.Requeue(); return nil }},
	} {
		t.Run(name, func(t *testing.T) {
			s, src := newStore(t), &source{origin: hook.Origin{Auto: c.auto}}
			wantError(t, s.Wrap(Inbox{}, writing(t, "a", c.finish))(t.Context(), src.envelope("a")), c.wantErr)
			src.want(t, c.want)
			committed := ""
			if c.want == acked {
				committed = "a"
			}
			wantColumn(t, s.native(), "SELECT name FROM writes", committed)
			wantColumn(t, s.native(), "SELECT id FROM ackq_inbox", committed)
		})
	}
}

func TestTheAckIsHeldUntilTheCommit(t *testing.T) {
	s, src := newStore(t), new(source)
	src.onDecide = func() { wantColumn(t, s.native(), "SELECT name FROM writes", "a") }
	wantError(t, s.Wrap(Inbox{}, writing(t, "a", func(e *envelope.Envelope) error {
		err := e.Ack()
		if src.want(t, envelope.Verdict{}); e.Verdict() != acked {
			t.Errorf("the handler sees %+v", e.Verdict())
		}
		return err
	}))(t.Context(), src.envelope("a")), nil)
	src.want(t, acked)
}

func TestAFailedCommitDoesNotAck(t *testing.T) {
	s, src := newStore(t), new(source)
	wantError(t, s.Wrap(Inbox{}, func(_ context.Context, tx *sql.Tx, e *envelope.Envelope) error {
		return errors.Join(e.Ack(), tx.Rollback())
	})(t.Context(), src.envelope("a")), sql.ErrTxDone)
	src.want(t, envelope.Verdict{})
}

func TestAPanicRollsBack(t *testing.T) {
	s, src := newStore(t), new(source)
	defer func() {
		if recover() == nil {
			t.Error("the panic did not reach the caller")
		}
		src.want(t, envelope.Verdict{})
		wantColumn(t, s.native(), "SELECT name FROM writes", "")
	}()
	_ = s.Wrap(Inbox{}, writing(t, "a", func(e *envelope.Envelope) error { panic(e.Ack()) }))(t.Context(), src.envelope("a"))
}

func TestWhichMessagesAreDuplicates(t *testing.T) {
	message := func(id, stream string, offset int64, body string) *envelope.Envelope {
		return &envelope.Envelope{Message: envelope.Message{ID: id, Body: []byte(body)}, Queue: "q", Stream: stream, Offset: offset}
	}
	byBody := Inbox{Identity: func(e *envelope.Envelope) string { return string(e.Body) }}
	long := strings.Repeat("x", maxIdentity)
	s, want := newStore(t), []string{}
	for _, c := range []struct {
		name      string
		in        Inbox
		e         *envelope.Envelope
		duplicate bool
	}{
		{"first", Inbox{}, message("a", "", 0, ""), false},
		{"same ID", Inbox{}, message("a", "", 0, "other"), true},
		{"other inbox", Inbox{Name: "other"}, message("a", "", 0, ""), false},
		{"long ID", Inbox{}, message(long+"1", "", 0, ""), false},
		{"other long ID", Inbox{}, message(long+"2", "", 0, ""), false},
		{"same long ID", Inbox{}, message(long+"1", "", 0, ""), true},
		{"own identity", byBody, message("a", "", 0, "b"), false},
		{"same own identity", byBody, message("c", "", 0, "b"), true},
		{"stream", Inbox{}, message("", "s", 1, "x"), false},
		{"same offset", Inbox{}, message("", "s", 1, "x"), true},
		{"other offset", Inbox{}, message("", "s", 2, "x"), false},
		{"recreated stream", Inbox{}, message("", "s", 1, "y"), false},
	} {
		wantError(t, s.Wrap(c.in, writing(t, c.name, (*envelope.Envelope).Ack))(t.Context(), c.e), nil)
		if c.e.Verdict() != acked {
			t.Errorf("%s: the verdict is %+v", c.name, c.e.Verdict())
		}
		if !c.duplicate {
			want = append(want, c.name)
		}
	}
	wantColumn(t, s.native(), "SELECT name FROM writes", strings.Join(want, ","))
}

func TestMessagesThatNeverReachTheHandler(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		s := newStore(t)
		handle := s.Wrap(Inbox{}, func(context.Context, *sql.Tx, *envelope.Envelope) error { return errHandler })
		postponed := envelope.Verdict{Outcome: envelope.Postponed, Delay: 10 * time.Second}

		noID := new(source)
		wantError(t, handle(t.Context(), noID.envelope("")), nil)
		noID.want(t, envelope.Verdict{Outcome: envelope.DeadLettered, Cause: ErrNoIdentity})

		noGroup := &source{origin: hook.Origin{Name: "s"}}
		e := noGroup.envelope("a")
		e.Stream = "s"
		wantError(t, handle(t.Context(), e), nil)
		noGroup.want(t, postponed)

		wantError(t, s.native().Close(), nil)
		noDatabase, began := new(source), time.Now()
		wantError(t, handle(t.Context(), noDatabase.envelope("a")), nil)
		if noDatabase.want(t, postponed); time.Since(began) < postponed.Delay {
			t.Errorf("it tried for only %v", time.Since(began))
		}
	})
}

func TestPruneDeletesOnlyItsOwnOldRows(t *testing.T) {
	for retention, want := range map[time.Duration]string{0: "new,other,recent", time.Minute: "new,other", -1: "new,old,other,recent"} {
		s := newStore(t)
		exec(t, s.native(), "INSERT INTO ackq_inbox VALUES ('q', 'old', 0), ('other', 'other', 0), ('q', 'recent', $1)", time.Now().Add(-time.Hour).UnixMilli())
		handle := s.Wrap(Inbox{Retention: retention}, writing(t, "", (*envelope.Envelope).Ack))
		wantError(t, handle(t.Context(), new(source).envelope("new")), nil)
		wantColumn(t, s.native(), "SELECT id FROM ackq_inbox ORDER BY CAST(id AS text)", want)
	}
}

func TestNestedHandlersShareOneTransaction(t *testing.T) {
	ack, fail := (*envelope.Envelope).Ack, func(*envelope.Envelope) error { return errHandler }
	for name, c := range map[string]struct {
		innerName    string
		inner, outer func(*envelope.Envelope) error
		writes, rows string
	}{
		"both succeed":    {"inner", ack, func(*envelope.Envelope) error { return nil }, "outer,inner", "inner,q"},
		"one name":        {"", ack, func(*envelope.Envelope) error { return nil }, "outer,inner", "q"},
		"the inner fails": {"inner", fail, ack, "outer", "q"},
		"the outer fails": {"inner", ack, fail, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second) // a second transaction would wait for ever
			defer cancel()
			s, src := newStore(t), new(source)
			inner := s.Wrap(Inbox{Name: c.innerName}, writing(t, "inner", c.inner))
			err := s.Wrap(Inbox{}, writing(t, "outer", func(e *envelope.Envelope) error {
				_ = inner(ctx, e)
				return c.outer(e)
			}))(ctx, src.envelope("a"))
			if committed := c.writes != ""; (err == nil) != committed || (src.verdict == acked) != committed {
				t.Errorf("got %v and %+v", err, src.verdict)
			}
			wantColumn(t, s.native(), "SELECT name FROM writes", c.writes)
			wantColumn(t, s.native(), "SELECT consumer FROM ackq_inbox ORDER BY 1", c.rows)
		})
	}
}

func TestTheStreamPositionCommitsWithTheHandler(t *testing.T) {
	for name, c := range map[string]struct {
		origin           hook.Origin
		otherDB          bool
		wantErr          error
		position, writes string
	}{
		"lowest unsettled": {origin: hook.Origin{Advances: true, Position: 7}, position: "7", writes: "a"},
		"not the lowest":   {origin: hook.Origin{Position: 7}, position: "5", writes: "a"},
		"never down":       {origin: hook.Origin{Advances: true, Position: 3}, position: "5", writes: "a"},
		"other database":   {origin: hook.Origin{Advances: true, Position: 7}, otherDB: true, position: "5", writes: "a"},
		"stale":            {origin: hook.Origin{Advances: true, Position: 7, Stale: true}, wantErr: envelope.ErrStale, position: "5"},
	} {
		t.Run(name, func(t *testing.T) {
			s, src := newStore(t), &source{origin: c.origin}
			wantError(t, s.Offsets().Save(t.Context(), "g", map[string]int64{"s": 5}), nil)
			if src.origin.Row = (hook.Row{DB: s.native(), Group: "g", Stream: "s"}); c.otherDB {
				src.origin.Row.DB = emptyDB(t)
			}
			wantError(t, s.Wrap(Inbox{}, writing(t, "a", (*envelope.Envelope).Ack))(t.Context(), src.envelope("a")), c.wantErr)
			wantColumn(t, s.native(), "SELECT settled FROM ackq_offsets", c.position)
			wantColumn(t, s.native(), "SELECT name FROM writes", c.writes)
		})
	}
}
