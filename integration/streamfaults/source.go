package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

const (
	sendInterval = 100 * time.Millisecond
	maxInFlight  = 1 << 15
	maxRewind    = 200 // how many confirmed messages a restarted source may send again
)

// A source publishes the numbers from 1 up.
type source struct {
	*client
	index      int
	stream     string
	producer   string // set if it uses SendSequence, and is restarted
	meter      *meter
	violations *violations

	confirmed atomic.Int64 // every message up to this one is

	// These belong to the goroutine of run.
	sent                        int // the highest number
	restarts, abandoned, resent int
}

// An attempt is one Send.
type attempt struct {
	number  int
	sentAt  time.Time
	receipt *publisher.Receipt
}

// run publishes until stop is closed and all is confirmed.
func (s *source) run(ctx context.Context, perSecond int, stop <-chan struct{}) error {
	burst := max(1, perSecond/int(time.Second/sendInterval))
	random := rand.New(rand.NewPCG(*seed, uint64(s.index)+1))
	for from := 1; ; s.restarts++ {
		var pub *stream.Publisher
		err := await(ctx, func() (err error) {
			cfg := stream.PublisherConfig{Stream: s.stream, Options: optionsOf(s.stream), NoDeclare: true, Transport: s.fast, Producer: s.producer}
			pub, err = stream.NewPublisher(ctx, s.conn, cfg)
			return err
		})
		if err != nil {
			return err
		}
		var abandon <-chan time.Time
		if s.producer != "" {
			abandon = time.After(time.Duration(2000+random.IntN(6000)) * time.Millisecond)
		}
		if abandoned, err := s.publish(ctx, pub, from, burst, abandon, stop); err != nil || !abandoned {
			return err
		}
		from = max(1, int(s.confirmed.Load())+1-random.IntN(maxRewind))
	}
}

// publish uses one Publisher. After abandon it sends once more, and does not wait for the confirms.
func (s *source) publish(ctx context.Context, pub *stream.Publisher, next, burst int, abandon <-chan time.Time, stop <-chan struct{}) (abandoned bool, err error) {
	attempts, failed := make(chan attempt, maxInFlight), make(chan int)
	go func() { failed <- s.collect(ctx, attempts) }()
	ticks := time.NewTicker(sendInterval)
	defer ticks.Stop()
	for last := false; !last && err == nil; {
		select {
		case <-ticks.C:
		case <-abandon:
			last, abandoned = true, true
		case <-stop:
			last = true
		}
		s.resent += s.sent + 1 - next
		for s.sent += burst; next <= s.sent && err == nil; next++ {
			a := attempt{number: next, sentAt: time.Now()}
			if a.receipt, err = s.send(ctx, pub, a); err == nil {
				attempts <- a
			}
		}
	}
	close(attempts)
	wait := *patience
	if abandoned {
		wait = rand.N(time.Millisecond) // so that some are written and some are not
	}
	closing, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	closeErr := pub.Close(closing)
	if n := <-failed; abandoned {
		s.abandoned += n
	} else if err == nil && (n > 0 || closeErr != nil) {
		err = fmt.Errorf("%d messages were not confirmed: %w", n, closeErr)
	}
	return abandoned, err
}

func (s *source) send(ctx context.Context, pub *stream.Publisher, a attempt) (*publisher.Receipt, error) {
	m := id{s.index, a.number}
	if s.producer != "" {
		return pub.SendSequence(ctx, int64(m.number), m.key(), m.message(a.sentAt))
	}
	return pub.Send(ctx, m.key(), m.message(a.sentAt))
}

// collect records the confirms, and returns how many attempts got none.
func (s *source) collect(ctx context.Context, attempts <-chan attempt) (failed int) {
	for a := range attempts {
		switch err := a.receipt.Wait(ctx); {
		case err != nil:
			if failed++; ctx.Err() == nil && (s.producer == "" || !isAbandoned(err)) {
				s.violations.add("failed to publish", "%s: number %d: %v", s.meter.name, a.number, err)
			}
		case s.confirmed.CompareAndSwap(int64(a.number-1), int64(a.number)):
			s.meter.note(a.sentAt)
		}
	}
	return failed
}

func isAbandoned(err error) bool {
	return errors.Is(err, publisher.ErrUnconfirmed) || errors.Is(err, publisher.ErrClosed)
}
