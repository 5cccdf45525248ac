package letters

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
)

func (s *scene) snapshot(redact func(*dlx.Letter)) *Snapshot {
	s.Helper()
	snap := new(Snapshot)
	s.Cleanup(snap.Close)
	s.must(snap.Fill(s.ctx, s.q, redact, nil))
	return snap
}

func (s *scene) rows(snap *Snapshot, q Query) (rows []Row) {
	s.Helper()
	s.must(snap.Each(q, func(r Row) error { rows = append(rows, r); return nil }))
	return rows
}

func (s *scene) take(snap *Snapshot, numbers ...int) Selection {
	s.Helper()
	set, _, err := snap.Take(Query{Numbers: numbers})
	s.must(err)
	return Selection{Set: set}
}

// The command filters the queue and the console a Snapshot, so both must agree.
func TestFilters(t *testing.T) {
	s := newScene(t)
	s.parkOne("order 1 declined", noon, amqp.Delivery{MessageId: "a", Type: "charge", Body: []byte("ann"), Headers: amqp.Table{"tenant": "acme", "n": int16(7)}})
	s.parkOne("order 2 declined", noon.Add(time.Hour), amqp.Delivery{MessageId: "b", Type: "refund", Body: gzipped("bob"), ContentEncoding: "gzip"})
	s.parkOne("timeout", time.Time{}, amqp.Delivery{MessageId: "c", Body: []byte("zo\xe9"), ContentType: "text/plain; charset=latin1", Headers: amqp.Table{"tenant": "a=b"}})
	snap := s.snapshot(nil)
	all := s.rows(snap, Query{})
	for _, c := range []struct {
		want string
		Filter
	}{
		{"abc", Filter{}}, {"ab", Filter{Cause: all[0].Cause}}, {"", Filter{Cause: "0"}}, {"abc", Filter{Reason: "failed"}}, {"", Filter{Reason: "expired"}},
		{"ab", Filter{Types: []string{"refund", "charge"}}}, {"", Filter{Types: []string{"char"}}}, {"c", Filter{IDs: []string{"c"}}},
		{"abc", Filter{RoutingKeys: []string{"q"}}}, {"", Filter{RoutingKeys: []string{"x"}}},
		{"bc", Filter{Refs: []string{all[1].Ref.String()[:8], all[2].Ref.String()}}},
		{"ac", Filter{Headers: []string{"tenant"}}}, {"c", Filter{Headers: []string{"tenant=a=b"}}}, {"", Filter{Headers: []string{"tenant="}}},
		{"a", Filter{Headers: []string{"tenant", "n=7"}}}, {"b", Filter{Error: "2 decl"}}, {"", Filter{Error: "Timeout"}},
		{"a", Filter{Body: "nn"}}, {"b", Filter{Body: "bob"}}, {"c", Filter{Body: "zoé"}},
		{"b", Filter{After: noon}}, {"a", Filter{Before: noon.Add(time.Hour)}}, {"", Filter{Body: "ann", Types: []string{"refund"}}},
	} {
		var inQueue, inSnapshot string
		_, err := s.q.Each(s.ctx, Look{Selection: Selection{Filter: c.Filter}}, func(l Letter) error { inQueue += l.ID; return nil })
		for _, row := range s.rows(snap, Query{Filter: c.Filter}) {
			inSnapshot += row.ID
		}
		if inQueue != c.want || inSnapshot != c.want || err != nil {
			t.Errorf("%+v selects %q in the queue and %q in a Snapshot: %v", c, inQueue, inSnapshot, err)
		}
	}
	if got := strings.Join(snap.Types(), " "); got != "charge refund" || !bytes.Equal(all[1].Body, gzipped("bob")) {
		t.Errorf("the types are %q, and the packed body is %q", got, all[1].Body)
	}
}

func TestSearchPagesAndGroups(t *testing.T) {
	t.Parallel()
	var snap Snapshot
	var e encoder
	add := func(n int) {
		for i := range n { // enough for a file
			l := &dlx.Letter{Message: envelope.Message{Body: make([]byte, 3000+i)}, Error: []string{"even 1", "odd"}[i%2], Attempts: i, Unreadable: i == 4}
			if err := snap.store(&e, l, nil); err != nil {
				t.Fatal(err)
			}
		}
	}
	add(1001)
	r, err := snap.Search(Query{Filter: Filter{Error: "even"}}, 499, 5)
	if groups := r.Groups.Largest(9); err != nil || r.Count != 501 || r.Unreadable != 1 || len(groups) != 1 || groups[0].Count != 501 {
		t.Fatalf("got %+v with the groups %+v: %v", r, groups, err)
	}
	if len(r.Rows) != 2 || r.Rows[1].Number != 1000 || r.Rows[1].Attempts != 1000 || r.Rows[1].BodySize != 4000 || r.Rows[1].Body != nil {
		t.Errorf("the last page is %+v", r.Rows)
	}

	add(10)
	if again, err := snap.Search(Query{End: r.End}, 0, 3); again.Count != 1001 || len(again.Rows) != 3 || snap.Len() != 1011 || err != nil {
		t.Errorf("up to End there are %d of %d letters: %v", again.Count, snap.Len(), err)
	}
	snap.Close()
	if _, err := snap.Search(Query{}, 0, 1); !errors.Is(err, os.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestTakeAndUndo(t *testing.T) {
	s := newScene(t)
	s.park("abcd")
	snap := s.snapshot(nil)
	set, undo, err := snap.Take(Query{Numbers: []int{3, 1, 99}})
	if s.must(err); set.Len() != 2 || snap.Len() != 2 || len(s.rows(snap, Query{})) != 2 {
		t.Fatalf("it took %d, and %d are left", set.Len(), snap.Len())
	}
	if again := s.take(snap, 1, 2); again.Set.Len() != 1 {
		t.Errorf("a second Take got %d letters, want only the one that was left", again.Set.Len())
	}
	undo()
	undo()
	if rows := s.rows(snap, Query{}); len(rows) != 3 || snap.Len() != 3 || string(rows[2].Body) != "d" {
		t.Errorf("after undo it has %+v", rows)
	}
	s.changes(s.q.Delete, Selection{Set: set}, 2)
	s.holds("q.dlq", "ac")
}

func TestRedaction(t *testing.T) {
	s := newScene(t)
	s.parkOne("bad secret", noon, amqp.Delivery{Body: gzipped("a secret"), ContentEncoding: "gzip"})
	s.parkOne("bad", noon, amqp.Delivery{Body: []byte("b"), Headers: amqp.Table{"token": "secret"}})
	s.parkOne("bad", noon, amqp.Delivery{Body: gzipped("c"), ContentEncoding: "gzip"})
	plain := s.rows(s.snapshot(nil), Query{})
	snap := s.snapshot(func(l *dlx.Letter) {
		l.Body, l.Error = bytes.ReplaceAll(l.Body, []byte("secret"), []byte("***")), strings.ReplaceAll(l.Error, "secret", "***")
		if l.Headers["token"] != nil {
			l.Headers["token"] = "***"
		}
	})
	rows := s.rows(snap, Query{})
	if a, b, c := rows[0], rows[1], rows[2]; string(a.Body) != "a ***" || a.ContentEncoding != "" || !a.Redacted ||
		b.Headers["token"] != "***" || !b.Redacted || c.Redacted || c.ContentEncoding != "gzip" {
		t.Fatalf("it shows %+v, %+v and %+v", a.Letter.Letter, b.Letter.Letter, c.Letter.Letter)
	}
	for _, f := range []Filter{
		{Body: "secret"}, {Error: "secret"}, {Headers: []string{"token=secret"}}, {Cause: plain[0].Cause}, {Refs: []string{plain[0].Ref.String(), plain[1].Ref.String()}},
	} {
		if len(s.rows(snap, Query{Filter: f})) > 0 {
			t.Errorf("%+v finds what is hidden", f)
		}
	}

	s.changes(s.q.Replay, s.take(snap, 0, 1), 2)
	if sent := s.messages("q"); !bytes.Equal(sent[0].Body, gzipped("a secret")) || sent[1].Headers["token"] != "secret" {
		t.Errorf("the replay sent %+v", sent)
	}
}

func TestRedactionThatPanics(t *testing.T) {
	s := newScene(t)
	s.park("ab")
	var snap Snapshot
	defer snap.Close()
	if err := snap.Fill(s.ctx, s.q, func(*dlx.Letter) { panic("secret") }, nil); err == nil || strings.Contains(err.Error(), "secret") || snap.Len() > 0 {
		t.Errorf("it kept %d letters, and returned %v", snap.Len(), err)
	}
	s.holds("q.dlq", "ab")
}
