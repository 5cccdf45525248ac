package engine

import (
	"testing"
	"time"

	"github.com/ackq/ackq/health"
)

func TestStuckIsAStandstillThatTheBrokerIsNotToBlameFor(t *testing.T) {
	with(t, setup{Timeout: 10 * time.Minute}, func(f *fixture) {
		after := func(d time.Duration, publishing error, want health.State) {
			f.Helper()
			time.Sleep(d)
			if got := f.s.status(Report{State: health.Subscribed}, publishing).State; got != want {
				f.Errorf("it is %v, want %v", got, want)
			}
		}
		after(time.Hour, nil, health.Subscribed)
		_, first := f.pull(new(message))
		after(19*time.Minute, nil, health.Subscribed)
		f.pull(new(message)) // which is no progress
		after(time.Minute, errBoom, health.Stalled)
		after(time.Second, nil, health.Subscribed)
		after(time.Minute, nil, health.Stuck)
		f.wantErr(first.Ack(), nil)
		after(0, nil, health.Subscribed)
	})
}

func TestAHintShowsWhileAnotherSourceSubscribes(t *testing.T) {
	with(t, setup{}, func(f *fixture) {
		if got := f.s.status(Report{State: health.Subscribing, Hint: Reason{Word: "copy"}}, nil).WaitingFor; got != "copy" {
			f.Errorf("it waits for %q", got)
		}
	})
}
