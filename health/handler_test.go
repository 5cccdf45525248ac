package health_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/health"
)

type fixed health.Status

func (f fixed) Status() health.Status { return health.Status(f) }

func get(h http.Handler, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

func ExampleProbes() {
	probes := health.Probes{PausedIsReady: true, Statuses: func() []health.Status {
		return []health.Status{{Name: "payments", State: health.Subscribed}, {Name: "email", State: health.Paused}} // from each Status method
	}}
	fmt.Println(get(probes, "/readyz").Code)
	// Output: 200
}

func TestProbes(t *testing.T) {
	got := ""
	for state := health.Idle; state <= health.Closed; state++ {
		h := health.Handler(fixed{State: state}, fixed{State: health.Subscribed})
		got += fmt.Sprintln(state, get(h, "/livez").Code, get(h, "/health/readyz").Code)
	}
	const want = "idle 200 503\nreconnecting 200 503\nsubscribing 200 503\nsubscribed 200 200\nstandby 200 200\n" +
		"stalled 200 503\nstuck 503 503\npaused 200 503\ndraining 200 503\nclosed 503 503\n"
	if code := get(health.Handler(), "/").Code; got != want || code != http.StatusNotFound {
		t.Errorf("got\n%sand %d for another path", got, code)
	}
}

func TestBody(t *testing.T) {
	s := fixed{Name: "q", State: health.Stalled, Err: errors.New("a"), LastErr: errors.New("\x1b"), LastErrAt: time.Unix(0, 0), Window: 1, Active: 2, Waiting: 3,
		Counters: health.Counters{HandedOut: 4, Acked: 5, Retried: 6, Postponed: 7, Requeued: 8, DeadLettered: 9}}
	const want = `[{"name":"q","state":"stalled","error":"a","last_error":"\u001b","last_error_at":"1970-01-01T00:00:00Z","window":1,"active":2,"waiting":3,` +
		`"handed_out":4,"acked":5,"retried":6,"postponed":7,"requeued":8,"dead_lettered":9}]` + "\n"
	if got := get(health.Handler(s), "/livez").Body.String(); got != want {
		t.Errorf("got %s", got)
	}
}

func ExampleHandler() {
	b := ackqtest.NewBroker()
	defer b.Close()
	conn, err := broker.Dial(context.Background(), b.URL)
	if err != nil {
		log.Panic(err)
	}
	defer conn.Close()
	payments, err := consumer.New(context.Background(), conn, consumer.Config{Queue: "payments"})
	if err != nil {
		log.Panic(err)
	}

	probes := health.Handler(payments) // for http.ListenAndServe

	// It is connected, but nothing has called Run.
	fmt.Println(get(probes, "/livez").Code, get(probes, "/readyz").Code)
	// Output: 200 503
}
