package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
)

// A timeline notes what happens to messages, and when.
type timeline struct {
	began  time.Time
	mu     sync.Mutex
	events []string
}

func (l *timeline) note(what string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, fmt.Sprint(time.Since(l.began), " ", what))
}

type watcher struct {
	message
	line *timeline
	gone bool
}

func (w *watcher) Enter(alone bool) bool {
	if alone {
		w.line.note(string(w.body) + " alone")
	}
	return !w.gone
}

func (w *watcher) Share() {
	time.Sleep(500 * time.Millisecond)
	w.line.note(string(w.body) + " shared")
}

func (w *watcher) Exit() {}

// A name is the key, a number, and how long the handler takes.
func TestSuspectsHoldOthersUpForALimitedTime(t *testing.T) {
	for name, c := range map[string]struct {
		running, suspects, others []string
		suspicion                 Suspicion
		want                      []string
	}{
		"quick ones run alone, first": {
			running: []string{"r1 1s"}, suspects: []string{"a1 1s", "b1 1s"}, others: []string{"c1 1s", "a2 1s"}, suspicion: Suspect,
			want: []string{"0s r1 1s", "1s a1 1s", "1s a1 1s alone", "2s b1 1s", "2s b1 1s alone", "3s a2 1s", "3s c1 1s"},
		},
		"a long job is not waited for": {
			running: []string{"r1 1h"}, suspects: []string{"a1 1m", "b1 1m"}, others: []string{"c1 1s", "a2 1s"}, suspicion: Suspect,
			want: []string{"0s r1 1h", "1m4s a2 1s", "4s a1 1m", "4s b1 1m", "4s c1 1s"},
		},
		"repeat suspects never meet": {
			suspects: []string{"a1 1m", "b1 1m"}, others: []string{"c1 1s"}, suspicion: RepeatSuspect,
			want: []string{"0s a1 1m", "0s a1 1m alone", "1m0s b1 1m", "1m0s b1 1m alone", "4.5s a1 1m shared", "4.5s c1 1s"},
		},
		"one that has gone elsewhere frees its key": {
			suspects: []string{"g1 gone"}, others: []string{"g2 1s"}, suspicion: Suspect,
			want: []string{"0s g1 gone alone", "0s g2 1s"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			with(t, setup{Key: firstByte, Ordered: true}, func(f *fixture) {
				line := &timeline{began: time.Now()}
				for _, name := range c.running {
					f.push(&message{body: []byte(name)})
				}
				f.start(4, func(_ context.Context, e *envelope.Envelope) error {
					line.note(string(e.Body))
					takes, _ := time.ParseDuration(string(e.Body[3:]))
					time.Sleep(takes)
					return e.Ack()
				})
				release := f.epoch.Hold(Hold{ExceptAhead: true})
				for _, name := range c.others {
					f.push(&message{body: []byte(name)})
				}
				var ahead []Ahead
				for _, name := range c.suspects {
					w := &watcher{message: message{body: []byte(name)}, line: line, gone: name[3:] == "gone"}
					ahead = append(ahead, Ahead{&Task{Watcher: w, Suspicion: c.suspicion}, w})
				}
				f.epoch.PushAhead(ahead)
				release()
				time.Sleep(2 * time.Hour)
				f.wantLoad(0, 0)
				if slices.Sort(line.events); !slices.Equal(line.events, c.want) {
					f.Errorf("got %q", line.events)
				}
			})
		})
	}
}
