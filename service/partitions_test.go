package service_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/service"
)

func TestAPartitionedQueue(t *testing.T) {
	virtually(t, service.Config{Workers: 2, Environ: []string{"ACKQ_QUEUE_Q_PARTITIONS=1"}}, func(w *world) {
		other := must(consumer.New(w.Context(), w.other, consumer.Config{Queue: "q", Partitions: 1}))
		go func() { _ = other.Run(w.Context(), ack) }()
		wantState := func(want health.State) {
			w.Helper()
			if time.Sleep(5 * time.Second); w.Statuses()[0].State != want {
				w.Fatalf("it is %+v, want %v", w.Statuses()[0], want)
			}
			w.wantProbes(http.StatusOK, http.StatusOK)
		}
		time.Sleep(5 * time.Second)

		pub := must(w.Publisher(w.Context(), publisher.Config{Exchange: "q", Partitions: 4}))
		w.Handle(consumer.Config{Queue: "q", Partitions: 4}, ack)
		w.start()
		wantState(health.Standby)
		check(other.Close(w.Context()))
		wantState(health.Subscribed)
		probe := httptest.NewRecorder()
		if w.ServeMux().ServeHTTP(probe, httptest.NewRequest(http.MethodGet, "/readyz", nil)); !strings.Contains(probe.Body.String(), `"mine":true`) {
			w.Errorf("the probe shows %s", probe.Body)
		}

		check(w.Pause("q"))
		wantState(health.Paused)
		check(pub.Publish(w.Context(), "key", envelope.Message{}))
		w.wantIn("q", 1)
		check(w.Resume("q"))
		wantState(health.Subscribed)
		if must(w.drain()); w.Statuses()[0].Acked != 1 {
			w.Errorf("it is %+v", w.Statuses()[0])
		}
	})
}

func TestAServiceThatOnlyPublishesTakesTheCount(t *testing.T) {
	virtually(t, service.Config{Environ: []string{"ACKQ_QUEUE_Q_PARTITIONS=2"}}, func(w *world) {
		_, err := w.Publisher(w.Context(), publisher.Config{Exchange: "q"})
		wantError(w.T, err, "ACKQ_QUEUE_Q_PARTITIONS")
		must(w.Publisher(w.Context(), publisher.Config{Exchange: "q", Partitions: 4}))
		w.Go("job", func(context.Context) error { return nil })
		w.start()
		if must(w.drain()); must(w.other.CountPartitions(w.Context(), "q")) != 2 {
			w.Error("the queue has the code's count")
		}
	})
}
