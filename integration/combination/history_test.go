package combination_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/ackq/ackq/envelope"
)

// A history is what happened in a run. The rules are checked against it.
type history struct {
	began   time.Time
	changed chan struct{} // signalled when a handler starts or ends

	mu       sync.Mutex
	lines    []string
	failures []string
	runs     []*run
	runsOf   map[*message]int
	clock    int // orders events that have the same time
	ended    int // runs
	lastRun  time.Time
	waiters  map[int]chan struct{} // by the number of ended runs that they wait for
}

// A run is one message's time in a handler.
type run struct {
	*message
	ctx      context.Context // of its handler
	process  *process
	envelope *envelope.Envelope
	step     step
	began    time.Time

	start, end int  // by history.clock; end is 0 while it runs
	succeeded  int  // by history.clock; 0 if it was not acked or, in Auto mode, handled
	heeds      bool // it ends when its context does
	stale      bool // its message went back to the broker before it ended
	stopping   bool // its process had been told to stop by then
}

func (h *history) begin() {
	h.began, h.lastRun, h.changed = time.Now(), time.Now(), make(chan struct{}, 1)
	h.runsOf, h.waiters = map[*message]int{}, map[int]chan struct{}{}
}

func (h *history) logf(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.addLine(format, args...)
}

func (h *history) addLine(format string, args ...any) {
	h.lines = append(h.lines, fmt.Sprintf("%9.3f ", time.Since(h.began).Seconds())+fmt.Sprintf(format, args...))
}

// failf records a broken rule. Only the first few are kept.
func (h *history) failf(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.failures) < 3 {
		h.failures = append(h.failures, fmt.Sprintf(format, args...))
		h.addLine("FAILED: "+format, args...)
	}
}

func (h *history) failed() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.failures) > 0
}

func (h *history) start(ctx context.Context, p *process, m *message, e *envelope.Envelope) *run {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := &run{message: m, ctx: ctx, process: p, envelope: e, step: p.world.step(m, h.runsOf[m]), start: h.tick(), began: time.Now()}
	h.runs = append(h.runs, r)
	h.runsOf[m]++
	h.addLine("%s starts %s key=%q attempt=%d: %s after %v", p.name, m.id, m.key, e.Attempt, r.step.name, r.step.takes)
	return r
}

// end records that r holds its key no longer.
func (h *history) end(r *run) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.end == 0 {
		r.end = h.tick()
		h.addLine("%s ends %s", r.process.name, r.id)
		if h.ended++; h.waiters[h.ended] != nil {
			close(h.waiters[h.ended])
		}
	}
}

func (h *history) now() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.tick()
}

func (h *history) tick() int {
	select {
	case h.changed <- struct{}{}:
	default:
	}
	h.clock++
	h.lastRun = time.Now()
	return h.clock
}

// afterRuns is closed once n runs have ended.
func (h *history) afterRuns(n int) <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.waiters[n] == nil {
		if h.waiters[n] = make(chan struct{}); n <= h.ended {
			close(h.waiters[n])
		}
	}
	return h.waiters[n]
}

// progress returns how many runs have ended, and how long ago one started or ended.
func (h *history) progress() (int, time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.ended, time.Since(h.lastRun)
}

// logger puts ackq's log in the history.
func (h *history) logger(name string) *slog.Logger {
	return slog.New(slog.NewTextHandler(logWriter{h, name}, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey || a.Key == "stack" {
			return slog.Attr{}
		}
		return a
	}}))
}

type logWriter struct {
	history *history
	name    string
}

func (w logWriter) Write(line []byte) (int, error) {
	w.history.logf("%s logs %s", w.name, strings.TrimSpace(string(line)))
	return len(line), nil
}

// text returns the whole history, or what led up to the first failure.
func (h *history) text(whole bool) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	lines := h.lines
	for i := 0; i < len(lines) && !whole; i++ {
		if strings.Contains(lines[i], "FAILED: ") {
			return strings.Join(lines[max(i-30, 0):i+1], "\n")
		}
	}
	return strings.Join(lines, "\n")
}
