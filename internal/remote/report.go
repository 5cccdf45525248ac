// Package remote lets an operator see and steer the workers of a queue through the broker alone.
package remote

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/partition"
)

// The most characters in a Report's names, and in its sentences.
const maxWord, maxText = 120, 1000

// A Report is what one consumer or stream reader says about itself. It comes from the
// broker, so its texts are not to be trusted.
type Report struct {
	// Process names the host and the process ID, such as "worker-a/7". ID tells its consumers apart.
	Process string    `json:"process"`
	ID      string    `json:"id"`
	Started time.Time `json:"started,omitzero"`

	// These are as in health.Status.
	State      string `json:"state"`
	Reason     string `json:"reason"`
	WaitingFor string `json:"waiting_for"`
	Error      string `json:"error"`
	Window     int    `json:"window"`
	Active     int    `json:"active"`
	Waiting    int    `json:"waiting"`

	// Partitions are the numbers of those that it has.
	Partitions []int `json:"partitions"`

	Acked        int64 `json:"acked"`
	Retried      int64 `json:"retried"`
	DeadLettered int64 `json:"dead_lettered"`
}

// NewReport returns the Report of a consumer or stream reader of this process. It has no ID and no Started.
func NewReport(s health.Status) Report {
	host, _ := os.Hostname()
	r := Report{
		Process: fmt.Sprintf("%.100s/%d", host, os.Getpid()), State: s.State.String(), Reason: s.Reason, WaitingFor: s.WaitingFor,
		Window: s.Window, Active: s.Active, Waiting: s.Waiting, Acked: s.Acked, Retried: s.Retried, DeadLettered: s.DeadLettered,
	}
	if s.Err != nil {
		r.Error = fmt.Sprint(s.Err) // which recovers if the Error method panics
	}
	if s.Group != nil {
		for _, p := range s.Group.Partitions {
			if p.Mine {
				r.Partitions = append(r.Partitions, p.Number)
			}
		}
	}
	r.bound()
	return r
}

// valid reports whether a worker can have written r.
func (r *Report) valid() bool {
	_, err := r.Started.MarshalJSON() // package time reads zones that it does not write
	return err == nil && r.ID != "" && min(r.Window, r.Active, r.Waiting) >= 0 && min(r.Acked, r.Retried, r.DeadLettered) >= 0 &&
		!slices.ContainsFunc(r.Partitions, func(p int) bool { return p < 0 })
}

// bound limits the size of r, and leaves nothing in it that a terminal would obey.
func (r *Report) bound() {
	for _, word := range []*string{&r.Process, &r.ID, &r.State, &r.WaitingFor} {
		*word = printable(*word, maxWord)
	}
	r.Reason, r.Error = printable(r.Reason, maxText), printable(r.Error, maxText)
	r.Partitions = append([]int{}, r.Partitions[:min(len(r.Partitions), partition.Max)]...) // never null in JSON
}

func printable(text string, limit int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, fmt.Sprintf("%.*s", limit, text))
}
