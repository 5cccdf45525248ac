package quiet

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"time"
)

func TestEachMessageHasItsOwnLimit(t *testing.T) {
	var out bytes.Buffer
	l := New(slog.New(slog.NewTextHandler(&out, nil)))
	for i := range 10 {
		l.Warn("often", "i", i)
	}
	l.Error("rare")
	l.With("queue", "q").Info("often")
	for text, want := range map[string]int{
		`WARN msg="ackq: often"`: burst, `ERROR msg="ackq: rare"`: 1, `INFO msg="ackq: often" queue=q`: 1,
	} {
		if got := strings.Count(out.String(), text); got != want {
			t.Errorf("%s appears %d times, want %d:\n%s", text, got, want, &out)
		}
	}
}

func TestTheNextPeriodCountsWhatWasOmitted(t *testing.T) {
	var out bytes.Buffer
	l := New(slog.New(slog.NewTextHandler(&out, nil)))
	for range burst + 7 {
		l.allow("often", time.Now().Add(-period))
	}
	l.Warn("often")
	l.Warn("often")
	if s := out.String(); strings.Count(s, "often") != 2 || strings.Count(s, "omitted") != 1 || !strings.Contains(s, "omitted=7") {
		t.Errorf("want two lines, and omitted=7 on one:\n%s", s)
	}
}
