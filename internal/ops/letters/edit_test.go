package letters

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/envelope"
)

func TestApply(t *testing.T) {
	type (
		message = envelope.Message
		headers = map[string]any
	)
	kind := "refund"
	set := func(name, value string) Edit { return Edit{SetHeaders: map[string]string{name: value}} }
	for name, c := range map[string]struct {
		edit       Edit
		from, want message
		err        string
	}{
		"type":          {edit: Edit{Type: &kind}, from: message{Body: []byte("b")}, want: message{Type: kind, Body: []byte("b")}},
		"empty body":    {edit: Edit{Body: []byte{}}, from: message{Body: []byte("b")}, want: message{Body: []byte{}}},
		"new header":    {edit: set("n", "7"), want: message{Headers: headers{"n": "7"}}},
		"number":        {edit: set("n", " 7"), from: message{Headers: headers{"n": int16(1)}}, want: message{Headers: headers{"n": int16(7)}}},
		"bytes":         {edit: set("n", "7"), from: message{Headers: headers{"n": []byte{1}}}, want: message{Headers: headers{"n": []byte("7")}}},
		"too large":     {edit: set("n", "300"), from: message{Headers: headers{"n": int8(1)}}, err: "has the type int8"},
		"null":          {edit: set("n", "null"), from: message{Headers: headers{"n": true}}, err: "has the type bool"},
		"list":          {edit: set("n", "[]"), from: message{Headers: headers{"n": []any{}}}, err: "can be removed"},
		"no such":       {edit: Edit{RemoveHeaders: []string{"n"}}, err: `no header "n"`},
		"broken JSON":   {edit: Edit{Body: []byte("[\n1,]\n")}, from: message{ContentType: "application/ld+json"}, err: "not JSON: line 2"},
		"unknown stays": {edit: Edit{Body: []byte("x")}, from: message{ContentEncoding: "br"}, want: message{ContentEncoding: "br", Body: []byte("x")}},
		"remove and set": {
			edit: Edit{RemoveHeaders: []string{"n"}, SetHeaders: map[string]string{"n": "x"}},
			from: message{Headers: headers{"n": true}}, want: message{Headers: headers{"n": "x"}},
		},
		"gzip goes": {
			edit: Edit{Body: []byte("{}")}, from: message{ContentType: "application/json", ContentEncoding: "gzip", Body: gzipped("{")},
			want: message{ContentType: "application/json", Body: []byte("{}")},
		},
		"charset changes": {
			edit: Edit{Body: []byte("thé")}, from: message{ContentType: "text/plain; charset=latin1", Body: []byte("caf\xe9")},
			want: message{ContentType: "text/plain; charset=utf-8", Body: []byte("thé")},
		},
	} {
		err := c.edit.Apply(&c.from)
		if c.err != "" && (err == nil || !strings.Contains(err.Error(), c.err)) || c.err == "" && (err != nil || !reflect.DeepEqual(c.from, c.want)) {
			t.Errorf("%s: got %+v, %v", name, c.from, err)
		}
	}
}

func TestEditKeepsTheOriginal(t *testing.T) {
	s := newScene(t)
	s.park("a")
	s.parkOne("declined", noon, amqp.Delivery{MessageId: "id", Body: []byte("b"), Headers: amqp.Table{"old": "x", "n": int16(1)}})
	s.park("c")
	before := s.rows(s.snapshot(nil), Query{})[1]
	s.must(s.q.Edit(s.ctx, Change{Selection: withBody("b")}, &Edit{Body: []byte("B"), RemoveHeaders: []string{"old"}}))
	s.holds("q.dlq", "ac")
	if m := s.messages("q"); len(m) != 1 || m[0].ID != "id" || string(m[0].Body) != "B" || m[0].Headers["old"] != nil || m[0].Headers["n"] != int16(1) {
		t.Errorf("it sent %+v", m)
	}
	originals := s.open(s.conn, Config{Queue: "q", DeadLetterQueue: OriginalsQueue("q")})
	if got, err := s.read(originals, Look{Selection: Selection{Filter: Filter{Refs: []string{before.Ref.String()}}}}); got != "b" || err != nil {
		t.Errorf("the original with the same Ref has %q: %v", got, err)
	}
	if err := s.q.Edit(s.ctx, Change{Selection: withBody("b")}, &Edit{Body: []byte("again")}); !errors.Is(err, ErrGone) {
		t.Errorf("a second edit returned %v", err)
	}
}

func TestAnEditThatIsRefusedChangesNothing(t *testing.T) {
	s := newScene(t)
	s.park("ab")
	long := strings.Repeat("x", 256)
	for want, e := range map[string]*Edit{
		"no header": {RemoveHeaders: []string{"n"}}, "255": {Type: &long},
		"ackq's": {SetHeaders: map[string]string{"ackq-attempt": "1"}}, "the broker's": {SetHeaders: map[string]string{"x-death": "1"}},
	} {
		if err := s.q.Edit(s.ctx, Change{}, e); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	s.broker.NackPublishes(true)
	if err := s.q.Edit(s.ctx, Change{}, &Edit{Body: []byte("A")}); err == nil || !strings.Contains(err.Error(), "original cannot be kept") {
		t.Errorf("got %v", err)
	}
	s.holds("q.dlq", "ab")
	s.holds("q", "")
	s.holds(OriginalsQueue("q"), "")
}
