package service_test

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/consumer"
	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/handle"
	"github.com/ackq/ackq/internal/remote"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/service"
	"github.com/ackq/ackq/stream"
)

func TestAnOperatorPausesEveryNamedPart(t *testing.T) {
	for name, c := range map[string]struct {
		cfg service.Config
		on  bool
	}{
		"code":         {service.Config{RemoteControl: true}, true},
		"variable on":  {service.Config{Environ: []string{"ACKQ_REMOTE_CONTROL=true"}}, true},
		"variable off": {service.Config{RemoteControl: true, Environ: []string{"ACKQ_REMOTE_CONTROL=false"}}, false},
		"default":      {service.Config{}, false},
	} {
		t.Run(name, func(t *testing.T) {
			virtually(t, c.cfg, func(w *world) {
				store := must(offset.OpenFile(filepath.Join(w.TempDir(), "positions")))
				defer func() { check(store.Close()) }()
				w.Handle(consumer.Config{QueueOptions: broker.QueueOptions{Exclusive: true}}, ack)
				w.Handle(consumer.Config{Queue: "payments", Partitions: 2}, ack)
				w.Handle(consumer.Config{Queue: "cache", QueueOptions: broker.QueueOptions{AutoDelete: true}}, ack)
				w.HandleStream(stream.Config{Stream: "orders", Group: "billing", Store: store}, ack)
				w.HandleStream(stream.Config{Stream: "orders"}, ack)
				w.HandleStream(stream.Config{Stream: "orders"}, ack)
				want, before := []string{"payments", "orders@billing", "orders@ungrouped"}, w.Queues()
				if w.start(); !slices.Equal(before, want) || !slices.Equal(w.Queues(), want) {
					w.Errorf("Queues is %q, and then %q", before, w.Queues())
				}
				for _, name := range append(want, "cache") {
					check(remote.SetPaused(w.Context(), handle.Link(w.other), name, true))
				}
				check(w.Resume("payments"))
				time.Sleep(10 * time.Second)
				for i, s := range w.Statuses() {
					if paused := s.State == health.Paused; paused != (c.on && i > 0) {
						w.Errorf("the status is %+v", s)
					}
				}
				w.wantProbes(200, 200)
				must(w.drain())
			})
		})
	}
}
