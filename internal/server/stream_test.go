package server

import (
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/internal/wire"
)

func TestAQuietStreamAgesAndIsNeverIdle(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		s := New()
		defer s.Close()
		args := wire.Table{}.With(argType, wire.String(stream)).With(argMaxAge, wire.String("90m")).With(argSegmentSize, wire.Int(1500))
		s.do(func() {
			q, _ := s.declare(&queue{server: s, name: "q", durable: true, args: args})
			for range 3 {
				q.offer(&message{keys: []string{"q"}, body: make([]byte, 1000)})
			}
		})
		for _, want := range []int{3, 1, 1} {
			time.Sleep(ageCheck + time.Second)
			got, _ := s.Messages("q")
			if len(got) != want || !got[want-1].Properties.Headers.Get(argOffset).Equal(wire.Int(3)) {
				t.Fatalf("%d messages are retained, want %d that end at offset 3", len(got), want)
			}
		}
		if err := s.WaitIdle(t.Context(), "q"); err == nil || !strings.Contains(err.Error(), "never empties") {
			t.Errorf("WaitIdle returned %v", err)
		}
	})
}
