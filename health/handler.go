package health

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"time"
)

// A Reporter is a consumer.Consumer or a stream.Reader.
type Reporter interface {
	Status() Status
}

// Handler serves paths that end in /livez and /readyz. The code is 200 if every
// reporter is [Status.Live] or [Status.Ready], and otherwise 503. The body is
// their statuses as JSON, errors included, so keep it off the public network.
func Handler(reporters ...Reporter) http.Handler {
	return Probes{Statuses: func() []Status {
		all := make([]Status, len(reporters))
		for i, reporter := range reporters {
			all[i] = reporter.Status()
		}
		return all
	}}
}

// Probes is [Handler] for a process whose consumers come and go, or may be paused.
type Probes struct {
	// Statuses is called for each request. Nil means that there are none.
	Statuses func() []Status

	// PausedIsReady lets a Paused consumer pass /readyz, so that it does not take the
	// rest of the process out of service, or hold up a deploy.
	PausedIsReady bool
}

// ServeHTTP implements [http.Handler].
func (p Probes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var passes func(Status) bool
	switch path.Base(r.URL.Path) {
	case "livez":
		passes = Status.Live
	case "readyz":
		passes = func(s Status) bool { return s.Ready() || p.PausedIsReady && s.State == Paused }
	default:
		http.Error(w, "ask for livez or readyz", http.StatusNotFound)
		return
	}
	var statuses []Status
	if p.Statuses != nil {
		statuses = p.Statuses()
	}
	code, all := http.StatusOK, make([]report, len(statuses))
	for i, s := range statuses {
		if all[i] = newReport(s); !passes(s) {
			code = http.StatusServiceUnavailable
		}
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(all)
}

type report struct {
	Name         string    `json:"name"`
	State        string    `json:"state"`
	Err          string    `json:"error,omitempty"`
	Reason       string    `json:"reason,omitempty"`
	WaitingFor   string    `json:"waiting_for,omitempty"`
	LastErr      string    `json:"last_error,omitempty"`
	LastErrAt    time.Time `json:"last_error_at,omitzero"`
	LastLoss     string    `json:"last_loss,omitempty"`
	LastKept     string    `json:"last_kept,omitempty"`
	Window       int       `json:"window"`
	Active       int       `json:"active"`
	Waiting      int       `json:"waiting"`
	HandedOut    int64     `json:"handed_out"`
	Acked        int64     `json:"acked"`
	Retried      int64     `json:"retried"`
	Postponed    int64     `json:"postponed"`
	Requeued     int64     `json:"requeued"`
	DeadLettered int64     `json:"dead_lettered"`
	Dropped      int64     `json:"dropped,omitempty"`
	Losses       int64     `json:"losses,omitempty"`
	Group        *Group    `json:"group,omitempty"`
	Lag          *Lag      `json:"lag,omitempty"`
}

func newReport(s Status) report {
	return report{
		Name: s.Name, State: s.State.String(), Err: errorText(s.Err), LastErr: errorText(s.LastErr), LastErrAt: s.LastErrAt.UTC(),
		Reason: s.Reason, WaitingFor: s.WaitingFor, Window: s.Window, Active: s.Active, Waiting: s.Waiting, HandedOut: s.HandedOut,
		Acked: s.Acked, Retried: s.Retried, Postponed: s.Postponed, Requeued: s.Requeued, DeadLettered: s.DeadLettered, Dropped: s.Dropped,
		Losses: s.Losses, LastLoss: errorText(s.LastLoss), LastKept: errorText(s.LastKept), Group: s.Group, Lag: s.Lag,
	}
}

// errorText recovers if the Error method panics, and truncates to keep the response small.
func errorText(err error) string {
	if err == nil {
		return ""
	}
	return fmt.Sprintf("%.1000s", fmt.Sprint(err))
}
