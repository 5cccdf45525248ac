package rig

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
)

const dumpedLines = 200

// Logs captures log records as lines in slog's text format. It is safe from
// many goroutines.
type Logs struct {
	mu    sync.Mutex
	lines []string
}

// NewLogs returns an empty capture, whose last lines are printed if the test fails.
func NewLogs(t testing.TB) *Logs {
	l := &Logs{}
	t.Cleanup(func() {
		if lines := l.snapshot(); t.Failed() && len(lines) > 0 {
			tail := lines[max(0, len(lines)-dumpedLines):]
			t.Logf("last %d of %d log records:\n%s", len(tail), len(lines), strings.Join(tail, ""))
		}
	})
	return l
}

// Logger returns a logger that writes to the capture, at every level.
func (l *Logs) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(recordWriter{l}, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

// Count returns the number of records that contain substr, such as "level=ERROR".
// Quotes inside a message or a value are escaped there.
func (l *Logs) Count(substr string) int {
	n := 0
	for _, line := range l.snapshot() {
		if strings.Contains(line, substr) {
			n++
		}
	}
	return n
}

// Warnings returns the number of warnings, without those about a slow broker, which any test can get on a busy machine.
func (l *Logs) Warnings() int {
	n := 0
	for _, line := range l.snapshot() {
		slow := strings.Contains(line, "slow to answer") || strings.Contains(line, "has not answered the declaration")
		if strings.Contains(line, "level=WARN") && !slow {
			n++
		}
	}
	return n
}

// String returns every record so far.
func (l *Logs) String() string { return strings.Join(l.snapshot(), "") }

// snapshot needs no copy, because lines are only ever appended.
func (l *Logs) snapshot() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines
}

// recordWriter relies on slog's handlers making one Write per record.
type recordWriter struct{ logs *Logs }

func (w recordWriter) Write(record []byte) (int, error) {
	w.logs.mu.Lock()
	defer w.logs.mu.Unlock()
	w.logs.lines = append(w.logs.lines, string(record))
	return len(record), nil
}
