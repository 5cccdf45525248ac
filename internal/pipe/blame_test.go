package pipe

import (
	"errors"
	"io"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/internal/link"
)

func ids(items []*Item) (all []string) {
	for _, it := range items {
		all = append(all, it.Message.MessageId)
	}
	return all
}

func TestWhichItemIsBlamed(t *testing.T) {
	notFound := &amqp.Error{Code: amqp.NotFound, Server: true, Recover: true}
	refused := &amqp.Error{Code: amqp.AccessRefused, Server: true, Recover: true}
	crash := &amqp.Error{Code: amqp.InternalError, Server: true}
	shutdown := &amqp.Error{Code: amqp.ConnectionForced, Server: true}
	for name, c := range map[string]struct {
		inFlight         []string
		cause            error
		probing          bool
		was              suspicion
		connectionCloses uint8

		wantErr error // nil if the Items are sent again
		want    suspicion
	}{
		"network failure":                 {inFlight: []string{"a"}, cause: io.EOF, want: notSuspected},
		"broker shutdown":                 {inFlight: []string{"a"}, cause: shutdown, want: notSuspected},
		"network failure keeps suspicion": {inFlight: []string{"a"}, cause: io.EOF, was: mayCloseConnection, probing: true, connectionCloses: 1, want: mayCloseConnection},
		"channel error, several":          {inFlight: []string{"a", "b"}, cause: refused, want: mayCloseChannel},
		"channel error, alone":            {inFlight: []string{"a"}, cause: refused, wantErr: ErrRefused},
		"no exchange, alone":              {inFlight: []string{"a"}, cause: notFound, wantErr: ErrUnroutable},
		"connection error, several":       {inFlight: []string{"a", "b"}, cause: crash, want: mayCloseConnection},
		"connection error, no probe":      {inFlight: []string{"a"}, cause: crash, connectionCloses: 1, want: mayCloseConnection},
		"connection error, first probe":   {inFlight: []string{"a"}, cause: crash, probing: true, want: mayCloseConnection},
		"connection error, second probe":  {inFlight: []string{"a"}, cause: crash, probing: true, connectionCloses: 1, wantErr: ErrUnconfirmed},
	} {
		t.Run(name, func(t *testing.T) {
			s := &sender{Pipe: manualPipe(t), probing: c.probing, queue: []*Item{item("unsent")}}
			if s.conn = (&link.Conn{ResendLock: make(chan struct{}, 1)}); c.probing {
				s.conn.ResendLock <- struct{}{}
			}
			for _, id := range c.inFlight {
				it := send(t, s.Pipe, item(id))
				it.confirm, it.suspect, it.connectionCloses = new(amqp.DeferredConfirmation), c.was, c.connectionCloses
				s.inFlight = append(s.inFlight, it)
			}
			items := slices.Clone(s.inFlight)
			s.requeueInFlight(c.cause)

			wantQueue := []string{"unsent"}
			if c.wantErr == nil {
				wantQueue = append(c.inFlight, wantQueue...)
			}
			if !slices.Equal(ids(s.queue), wantQueue) || len(s.inFlight) > 0 {
				t.Errorf("%v are queued and %d in flight; want %v queued", ids(s.queue), len(s.inFlight), wantQueue)
			}
			for _, it := range items {
				if !errors.Is(it.Err(), c.wantErr) || c.wantErr == nil && it.suspect != c.want {
					t.Errorf("got %v and suspicion %d; want %v and %d", it.Err(), it.suspect, c.wantErr, c.want)
				}
			}
			if len(s.conn.ResendLock) > 0 {
				t.Error("it still holds the Conn's Probe")
			}
		})
	}
}

func TestWhichItemAReturnBelongsTo(t *testing.T) {
	base := func(change func(*Item)) *Item {
		it := item("id")
		change(it)
		return it
	}
	same := func(*Item) {}
	header := func(it *Item) { it.Message.Headers = amqp.Table{"a": "b"} }
	for name, c := range map[string]struct {
		first, second func(*Item)
		want          [2]bool
	}{
		"the oldest of two equal ones": {same, same, [2]bool{true, false}},
		"other ID":                     {func(it *Item) { it.Message.MessageId = "x" }, header, [2]bool{false, true}},
		"other key":                    {func(it *Item) { it.Key = "x" }, header, [2]bool{false, true}},
		"other exchange":               {func(it *Item) { it.Exchange = "x" }, header, [2]bool{false, true}},
		"other body":                   {func(it *Item) { it.Message.Body = []byte("x") }, header, [2]bool{false, true}},
		"not mandatory":                {func(it *Item) { it.Mandatory = false }, header, [2]bool{false, true}},
		"other property":               {func(it *Item) { it.Message.Type = "x" }, same, [2]bool{false, true}},
		"other header":                 {header, same, [2]bool{false, true}},
		"the broker changed a header":  {header, header, [2]bool{true, false}},
		"already returned":             {func(it *Item) { it.returned = true }, same, [2]bool{true, true}},
	} {
		s := &sender{inFlight: []*Item{nil, base(c.first), base(c.second)}}
		s.markReturned(amqp.Return{RoutingKey: "q", MessageId: "id"})
		if got := [2]bool{s.inFlight[1].returned, s.inFlight[2].returned}; got != c.want {
			t.Errorf("%s: returned is %v, want %v", name, got, c.want)
		}
	}
}

func TestAnItemWaitsIfBCCMakesItsReturnAmbiguous(t *testing.T) {
	bcc := func(id string) *Item {
		it := item(id)
		it.Message.Headers = amqp.Table{"BCC": []any{"other"}}
		return it
	}
	for name, c := range map[string]struct {
		first, second *Item
		want          bool
	}{
		"no BCC":            {item("a"), item("a"), false},
		"BCC on the first":  {bcc("a"), item("a"), true},
		"BCC on the second": {item("a"), bcc("a"), true},
		"different IDs":     {bcc("a"), bcc("b"), false},
	} {
		s := new(sender)
		if s.returnIsAmbiguous(c.first) {
			t.Errorf("%s: it waits with nothing in flight", name)
		}
		if s.inFlight = []*Item{c.first}; s.returnIsAmbiguous(c.second) != c.want {
			t.Errorf("%s: want %v", name, c.want)
		}
	}
}
