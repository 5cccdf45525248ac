package group

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"
)

// FuzzMessages gives a member one message for each line, and lets time pass at an empty line. Whatever
// it has heard, the others must be able to read what it sends, and it must lead once they are silent.
func FuzzMessages(f *testing.F) {
	const partitions = 3
	older := newMember("a", "older", partitions, 0)
	older.update(report{Name: "older", Holds: []int{0, 2}, Only: []int{0, 2}, Backlog: map[int]int{2: 7}})
	hello, _ := json.Marshal(older.next(1))
	older.lead(2)
	older.peers.note(newMember("m", "me", partitions, 1).next(2), 2)
	firstPlan, _ := json.Marshal(older.next(3))
	bye, _ := json.Marshal(older.bye(4))
	f.Add(bytes.Join([][]byte{hello, firstPlan, nil, bye, nil}, []byte("\n")))
	f.Add(slices.Concat([]byte("\n\n"), hello, []byte("\n\n"), firstPlan))
	for _, r := range []string{`"holds":[2,0]`, `"only":[2,0]`, `"only":[3]`, `"holds":[3]`} {
		f.Add([]byte(`{"kind":"report","from":"z","at":1,"partitions":3,"report":{` + r + `}}`))
	}
	for _, ids := range []string{`"m","m"`, `"","m"`, `"a","` + strings.Repeat("z", 256) + `"`} {
		f.Add([]byte(`{"kind":"plan","from":"a","at":1,"partitions":3,"plan":{"ids":[` + ids + `],"names":["",""],"next":[1,1,1],"owner":[1,1,1],"backlog":[0,0,0]}}`))
	}
	f.Fuzz(func(t *testing.T, lines []byte) {
		m, now := newMember("m", "me", partitions, 0), time.Duration(0)
		run := func(d time.Duration) {
			for end := now + d; now < end; now = min(m.wakeAt(), end) {
				if sent := m.tick(now); sent != nil {
					m.receive(sendAndRead(t, sent), now)
				}
				if m.plan.describe(partitions); m.wakeAt() <= now {
					now++ // its own message may have made something due
					if m.tick(now); m.wakeAt() <= now {
						t.Fatalf("it spins at %v", now)
					}
				}
			}
		}
		for line := range bytes.Lines(lines) {
			if msg, ok := decode(line); ok {
				checkClaims(t, sendAndRead(t, msg))
				m.receive(msg, now)
				run(time.Millisecond)
			} else if len(line) == 1 {
				run(beat / 2)
			}
		}
		if run(4 * timeout); m.role != leading || slices.Contains(m.wanted, false) {
			t.Errorf("in the end its role is %d, and it wants %v", m.role, m.wanted)
		}
	})
}

func sendAndRead(t *testing.T, msg *message) *message {
	body, _ := json.Marshal(msg)
	read, ok := decode(body)
	if again, _ := json.Marshal(read); !ok || !bytes.Equal(again, body) || len(msg.to) > maxText {
		t.Fatalf("%s, for %q, is read (%v) as %s", body, msg.to, ok, again)
	}
	return read
}

// checkClaims checks that the searches in a message find what it says.
func checkClaims(t *testing.T, msg *message) {
	r := msg.Report
	if slices.ContainsFunc(r.Holds, func(p int) bool { return !r.holds(p) || p >= msg.Partitions }) ||
		slices.ContainsFunc(r.Only, func(p int) bool { return !r.canTake(p) || p >= msg.Partitions }) {
		t.Errorf("the report %+v is accepted", r)
	}
	for i := 0; msg.Kind == kindPlan && i < len(msg.Plan.IDs); i++ {
		if id := msg.Plan.IDs[i]; id == "" || len(id) > maxText || slices.Index(msg.Plan.IDs, id) != i {
			t.Errorf("the IDs %q are accepted", msg.Plan.IDs)
		}
	}
}
