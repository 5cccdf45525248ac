// Package quiet logs without flooding: an outage or a broken handler repeats
// the same line far more often than anyone can read it.
package quiet

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// Each message may appear burst times in a period.
const (
	burst  = 3
	period = 30 * time.Second
)

// A Logger limits each message separately. Messages must be constants, with
// what varies in the attributes.
type Logger struct {
	log *slog.Logger

	mu       sync.Mutex
	counters map[string]*counter
}

type counter struct {
	since            time.Time
	written, omitted int
}

// New returns a Logger that writes to log.
func New(log *slog.Logger) *Logger {
	return &Logger{log: log, counters: map[string]*counter{}}
}

// With returns a Logger with more attributes and limits of its own.
func (l *Logger) With(args ...any) *Logger { return New(l.log.With(args...)) }

// Info logs at [slog.LevelInfo].
func (l *Logger) Info(msg string, args ...any) { l.write(slog.LevelInfo, msg, args) }

// Warn logs at [slog.LevelWarn].
func (l *Logger) Warn(msg string, args ...any) { l.write(slog.LevelWarn, msg, args) }

// Error logs at [slog.LevelError].
func (l *Logger) Error(msg string, args ...any) { l.write(slog.LevelError, msg, args) }

func (l *Logger) write(level slog.Level, msg string, args []any) {
	omitted, ok := l.allow(msg, time.Now())
	if !ok {
		return
	}
	if omitted > 0 {
		args = append(args, "omitted", omitted)
	}
	l.log.Log(context.Background(), level, "ackq: "+msg, args...)
}

func (l *Logger) allow(msg string, now time.Time) (omitted int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.counters[msg]
	if t == nil {
		t = &counter{since: now}
		l.counters[msg] = t
	}
	if now.Sub(t.since) >= period {
		omitted = t.omitted
		*t = counter{since: now}
	}
	if t.written == burst {
		t.omitted++
		return 0, false
	}
	t.written++
	return omitted, true
}
