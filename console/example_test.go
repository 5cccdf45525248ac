package console_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/console"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/dlx"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/service"
)

// A worker serves the console for its own queues, behind a proxy that logs people in.
func Example() {
	mq := ackqtest.NewBroker()
	defer mq.Close()
	ctx := context.Background()
	svc, err := service.New(ctx, service.Config{URLs: []string{mq.URL}, RemoteControl: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = svc.Close() }()
	svc.Handle(consumer.Config{Queue: "payments"}, func(_ context.Context, e *envelope.Envelope) error { return e.Ack() })

	cardNumber := regexp.MustCompile(`\b[0-9]{13,19}\b`)
	c, err := console.New(svc.Conn(), console.Config{
		Service: svc,
		Allow: func(r *http.Request) (operator string, ok bool) {
			return r.Header.Get("X-Forwarded-User"), r.Header.Get("X-Forwarded-Groups") == "on-call"
		},
		Redact: func(l *dlx.Letter) {
			l.Body = cardNumber.ReplaceAll(l.Body, []byte("hidden"))
			delete(l.Headers, "authorization")
		},
	})
	if err != nil {
		panic(err)
	}
	defer c.Close()
	mux := http.NewServeMux()
	mux.Handle("/ops/", c)

	// A real service calls svc.Run, which declares its queues, and serves mux.
	if err := svc.Conn().DeclareQueue(ctx, "payments", broker.QueueOptions{}); err != nil {
		panic(err)
	}
	for _, group := range []string{"sales", "on-call"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/ops/pause?queue=payments", nil)
		r.Header.Set("X-Forwarded-Groups", group)
		mux.ServeHTTP(w, r)
		fmt.Println(group, "pauses payments:", http.StatusText(w.Code))
	}
	// Output:
	// sales pauses payments: Forbidden
	// on-call pauses payments: See Other
}
