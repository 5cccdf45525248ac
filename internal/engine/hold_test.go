package engine

import (
	"testing"

	"github.com/ackq/ackq/envelope"
)

func TestAHoldStopsOnlyItsOwnEpoch(t *testing.T) {
	with(t, setup{Key: firstByte, Ordered: true}, func(f *fixture) {
		expect := func(body string) {
			f.Helper()
			e := f.next()
			if e == nil || string(e.Body) != body {
				f.Fatalf("got %+v, not %s", e, body)
			}
			f.wantErr(e.Ack(), nil)
		}
		f.push(&message{body: []byte("a1")}) // ready before the Hold
		release := f.epoch.Hold(Hold{})
		f.push(&message{body: []byte("a2")})
		f.push(&message{body: []byte("b1")})
		other := f.s.Begin(Rules{})
		other.Push(new(Task), &message{body: []byte("c1")})
		expect("c1")
		f.wantLoad(0, 3)

		release()
		expect("a1")
		expect("b1")
		f.epoch.Hold(Hold{})
		last := &message{body: []byte("a3")}
		other.Push(new(Task), last)
		f.epoch.End() // a2 is dropped, and frees its key
		expect("a3")
		f.wantSettled(last, envelope.Acked)
		f.wantLoad(0, 0)
	})
}
