package transact

import (
	"testing"
	"time"
)

func TestTimesAreRoundedUp(t *testing.T) {
	for at, want := range map[time.Time]int64{{}: 0, time.Unix(-1<<62, 0): 0, time.Unix(1, 0): 1000, time.Unix(1, 1): 1001, time.Unix(1, 999_999): 1001} {
		if got := ceilMillis(at); got != want {
			t.Errorf("%v gave %d, want %d", at, got, want)
		}
	}
}

func TestABurstIsMovedOneBatchAtATime(t *testing.T) {
	s := newStore(t)
	all := make([]Outgoing, batchRows+2)
	for i := range all {
		all[i].NotBefore = time.Now().AddDate(maxYearsAhead, 0, 0)
	}
	enqueue(t, s, all...)
	exec(t, s.native(), "UPDATE ackq_scheduled SET due_at = 1 WHERE seq > 1")
	m := mover{store: s}

	m.moveDue(t.Context())
	wantColumn(t, s.native(), "SELECT count(*) FROM ackq_scheduled", "2")
	if wait := m.untilDue(); wait > 0 {
		t.Errorf("it waits %v with a row due", wait)
	}
	m.moveDue(t.Context())
	wantColumn(t, s.native(), "SELECT seq FROM ackq_scheduled", "1")
	if wait := m.untilDue(); wait <= 0 || wait > maxSleep {
		t.Errorf("it waits %v with no row due", wait)
	}
}

func TestAnIdleRelayWakesWhenARowIsDue(t *testing.T) {
	withFixture(t, func(t *testing.T, f fixture) {
		enqueue(t, f.Store, Outgoing{NotBefore: time.Now().AddDate(maxYearsAhead, 0, 0)})
		exec(t, f.native(), SQLite.expand("UPDATE ackq_scheduled SET due_at = {now} + 50000"))
		<-f.wake
		f.cfg.PollInterval, f.mover = time.Hour, mover{store: f.Store}
		f.mover.moveDue(t.Context())
		began := time.Now()
		f.waitForWork(t.Context(), time.Hour, false)
		if slept := time.Since(began); slept < 30*time.Second || slept > 50001*time.Millisecond {
			t.Errorf("it slept for %v, and the row was due in 50s", slept)
		}
	})
}
