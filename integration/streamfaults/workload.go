package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ackq/ackq/stream"
)

const sourcesPerRoute = 3

// A workload is publishers and readers on every route. They all share the same streams.
type workload struct {
	violations *violations
	sources    []*source
	sinks      []*sink
	meters     []*meter

	sourceRate int // messages a second
	stop       chan struct{}
	publishing errgroup.Group
}

func startWorkload(ctx context.Context, c *cluster) (*workload, error) {
	w := &workload{violations: &violations{counts: map[string]int{}}, stop: make(chan struct{})}
	routes, err := c.routes(ctx)
	if err != nil {
		return nil, err
	}
	w.sourceRate = *rate / (sourcesPerRoute * len(routes))
	for _, r := range routes {
		if err := w.addClients(ctx, r); err != nil {
			return nil, fmt.Errorf("route %s: %w", r.name, err)
		}
	}
	return w, nil
}

func (w *workload) addClients(ctx context.Context, r *route) error {
	one, err := r.dial(ctx)
	if err != nil {
		return err
	}
	other, err := r.dial(ctx)
	if err != nil {
		return err
	}
	w.addSource(ctx, one, sending, superStream, "")
	w.addSource(ctx, other, numbering, superStream, "producer-"+r.name)
	w.addSource(ctx, one, smallSend, smallStream, "")
	return errors.Join(
		w.addSink(ctx, grouped, stream.Config{Stream: superStream, Group: r.name}, one, other),
		w.addSink(ctx, filtering, stream.Config{Stream: superStream, Filter: stream.Filter{Values: []string{pickedValue}}}, one),
		w.addSink(ctx, smallRead, stream.Config{Stream: smallStream}, other),
	)
}

func (w *workload) addMeter(r *route, a activity, stream string) *meter {
	m := &meter{name: fmt.Sprintf("%s/%s/%s", r.name, a, stream), route: r, activity: a, lastAt: time.Now()}
	w.meters = append(w.meters, m)
	return m
}

func (w *workload) addSource(ctx context.Context, c *client, a activity, stream, producer string) {
	s := &source{client: c, index: len(w.sources), stream: stream, producer: producer, meter: w.addMeter(c.route, a, stream), violations: w.violations}
	w.sources = append(w.sources, s)
	w.publishing.Go(func() error {
		err := s.run(ctx, w.sourceRate, w.stop)
		if err != nil && ctx.Err() == nil {
			w.violations.add("publisher stopped", "%s: %v", s.meter.name, err)
		}
		return err
	})
}

func (w *workload) addSink(ctx context.Context, a activity, cfg stream.Config, members ...*client) error {
	r := members[0].route
	s := &sink{tally: newTally(r.name+"/"+string(a), w.violations), cfg: cfg, meters: map[string]*meter{}}
	for _, partition := range partitionsOf(cfg.Stream) {
		s.meters[partition] = w.addMeter(r, a, partition)
	}
	w.sinks = append(w.sinks, s)
	for _, c := range members {
		if err := s.join(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

func (w *workload) sourcesOf(stream string) []*source {
	return slices.DeleteFunc(slices.Clone(w.sources), func(s *source) bool { return s.stream != stream })
}

// awaitProgress waits until messages that are sent from now on come through everywhere. With a node
// that is down it leaves out what cannot work then: the small stream, the route that needs that node, and without
// -groups the groups. RabbitMQ 4.2 keeps a group's locks on a killed node until that node is back.
func (w *workload) awaitProgress(ctx context.Context, down *node) error {
	since := time.Now()
	return await(ctx, func() error {
		var stuck []string
		for _, m := range w.meters {
			excused := down != nil && (m.route.needs == down || m.activity == smallSend || m.activity == smallRead || m.activity == grouped && !*groups)
			if !excused && !m.reached(since) {
				stuck = append(stuck, m.name)
			}
		}
		if len(stuck) > 0 {
			return fmt.Errorf("work has not resumed in %s", strings.Join(stuck, ", "))
		}
		return nil
	})
}

func (w *workload) takePauses() map[cell]time.Duration {
	pauses := map[cell]time.Duration{}
	for _, m := range w.meters {
		c := cell{m.route.name, m.activity}
		pauses[c] = max(pauses[c], m.takePause())
	}
	return pauses
}

// finish stops publishing, waits for every Lag to be 0, and checks what the readers have handled by then.
func (w *workload) finish(ctx context.Context) error {
	close(w.stop)
	if err := w.publishing.Wait(); err != nil {
		return err
	}
	var confirmed, restarts, abandoned, resent int
	for _, s := range w.sources {
		confirmed, restarts, abandoned, resent = confirmed+int(s.confirmed.Load()), restarts+s.restarts, abandoned+s.abandoned, resent+s.resent
	}
	log.Printf("%d messages confirmed; SendSequence was restarted %d times, left %d unconfirmed and sent %d again", confirmed, restarts, abandoned, resent)
	time.Sleep(3 * time.Second) // a Lag can be a second old
	for _, s := range w.sinks {
		if err := await(ctx, s.checkLag); err != nil {
			w.violations.add("lag", "%v", err)
		}
		s.audit("skipped", w.sourcesOf(s.cfg.Stream), s.wants)
	}
	var closing errgroup.Group
	for _, s := range w.sinks {
		for _, r := range s.readers {
			closing.Go(func() error { return r.Close(ctx) })
		}
	}
	return closing.Wait()
}
