package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ackq/ackq/integration/campaign/work"
)

// A check looks at one message, and says what is wrong with it, or returns "".
type check struct {
	name  string
	wrong func(*ledger, work.Message, entry) string
}

var checks = []check{
	{"LOST", (*ledger).lost},
	{"OUT OF ORDER", (*ledger).outOfOrder},
	{"EARLY", (*ledger).early},
	{"LATE", (*ledger).late},
	{"EFFECT REPEATED", (*ledger).effectRepeated},
	{"HEALTHY BUT DEAD-LETTERED", (*ledger).wronglyDead},
}

// check runs every check on every message. Call it when no more reports can come.
func (l *ledger) check() (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range checks {
		var found []string
		for _, lane := range work.Lanes {
			for n, e := range l.lanes[lane].entries {
				m := work.Message{Lane: lane, Number: n}
				if detail := c.wrong(l, m, e); detail != "" {
					found = append(found, m.String()+" "+detail)
				}
			}
		}
		err = errors.Join(err, finding(c.name, found))
	}
	return err
}

func finding(name string, found []string) error {
	if len(found) == 0 {
		return nil
	}
	return fmt.Errorf("%s: %d, such as\n  %s", name, len(found), strings.Join(found[:min(len(found), 10)], "\n  "))
}

func (*ledger) lost(_ work.Message, e entry) string {
	switch {
	case !e.confirmed || e.successes > 0:
		return ""
	case e.started == 0:
		return "never ran"
	}
	return fmt.Sprint("started at ", e.started, ", and never succeeded")
}

// outOfOrder looks only at a message's first start. A duplicate may run after later messages of its key.
func (l *ledger) outOfOrder(m work.Message, e entry) string {
	previous, ok := m.Previous()
	if !ok || e.started == 0 {
		return ""
	}
	if before := l.entry(previous); before.confirmed && (before.finished == 0 || e.started < before.finished) {
		return fmt.Sprintf("started at %v, before %v had finished (%v)", e.started, previous, before.finished)
	}
	return ""
}

func (l *ledger) early(m work.Message, e entry) string {
	if e.started != 0 && e.started < e.due {
		return fmt.Sprintf("started at %v, %v before it was due", e.started, e.due.Sub(e.started))
	}
	tried := l.retried[m]
	for n := 2; tried != nil && n <= work.MaxAttempts; n++ {
		if failed, started := tried[n-1].failed, tried[n].started; failed != 0 && started != 0 && started.Sub(failed) < work.RetryDelay {
			return fmt.Sprintf("started attempt %d at %v, only %v after the one before", n, started, started.Sub(failed))
		}
	}
	return ""
}

// maxLateness allows for a step's faults, and for the minute that the broker can hold a delayed message after it has lost a node.
const maxLateness = 3 * time.Minute

// late is the check for stalls in the delayed lanes, where no worker knows of a message before it arrives.
func (*ledger) late(_ work.Message, e entry) string {
	if e.due != 0 && e.started.Sub(e.due) > maxLateness {
		return fmt.Sprintf("started at %v, %v after it was due", e.started, e.started.Sub(e.due))
	}
	return ""
}

func (*ledger) effectRepeated(m work.Message, e entry) string {
	if m.Lane.Transactional() && e.successes > 1 {
		return fmt.Sprintf("has %d effects, the first at %v", e.successes, e.started)
	}
	return ""
}

func (*ledger) wronglyDead(m work.Message, e entry) string {
	if e.dead && !m.Poison() {
		return "is no poison"
	}
	return ""
}
