package check

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ackq/ackq/internal/httpapi"
)

var (
	// ErrDanger means that a finding has the level [Danger].
	ErrDanger = errors.New("messages can be lost, or work cannot proceed")

	// ErrUnchecked means that something could not be read, and may hide a danger.
	ErrUnchecked = errors.New("could not check")
)

// A Level says how bad a finding is.
type Level string

// The levels, worst first.
const (
	Danger    Level = "danger"    // messages can be lost, or work cannot proceed
	Unchecked Level = "unchecked" // something could not be read, and may hide a danger
	Warning   Level = "warning"   // work slows, waits or is repeated
)

func (l Level) rank() int { return slices.Index([]Level{Danger, Unchecked, Warning}, l) }

// A Finding is one thing that is wrong. Problem and Command are safe to print; the
// other fields hold names as the broker has them.
type Finding struct {
	// Level says how bad it is.
	Level Level `json:"level"`

	// Queue is the queue or the exchange concerned, if there is one. The delay queues
	// of a queue share a finding, as do those of the vhost: Queue is then the first, and
	// Others has the rest.
	Queue  string   `json:"queue"`
	Others []string `json:"others,omitempty"`

	// Policy names the policy that is the cause, if one is. Operator says that it is
	// an operator policy.
	Policy   string `json:"policy"`
	Operator bool   `json:"operator"`

	// Key is a policy's key such as "max-length", an argument such as "x-expires", a
	// limit such as "max-queues", or a permission: "configure", "write" or "read". It
	// is "missing" for what must exist, "undelivered" for delayed messages that have not
	// reached their target, and for Unchecked says what was not read.
	Key string `json:"key"`

	// Problem says what would happen, and what to do if there is no Command.
	Problem string `json:"problem"`

	// Command fixes the problem, in a POSIX shell. Findings can share one. Run them in the order
	// of the Report, since a later one may add to an earlier one.
	Command string `json:"command"`
}

// String returns the finding as one line, without its command.
func (f Finding) String() string {
	switch {
	case f.Queue == "":
		return fmt.Sprintf("%s: %s", f.Level, f.Problem)
	case len(f.Others) > 0:
		return fmt.Sprintf("%s: %q and %d more: %s", f.Level, f.Queue, len(f.Others), f.Problem)
	}
	return fmt.Sprintf("%s: %q: %s", f.Level, f.Queue, f.Problem)
}

// A Report is the result of a check.
type Report struct {
	// Version is RabbitMQ's. Vhost and User are those that were checked.
	Version, Vhost, User string

	// Findings are ordered by level, worst first.
	Findings []Finding
}

func newReport(v *vhost, user string, findings []Finding) Report {
	r := Report{Version: v.version.text, Vhost: v.name, User: user}
	seen := map[string]bool{} // queues can share a dead-letter queue, or be named twice
	for _, f := range findings {
		if !seen[f.String()] {
			seen[f.String()] = true
			r.Findings = append(r.Findings, f)
		}
	}
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return cmp.Compare(a.Level.rank(), b.Level.rank()) })
	return r
}

// err includes the first few findings that fail the check, because a service may log only the error.
func (r *Report) err() error {
	const maxFindings = 3
	failing := slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Level == Warning })
	if len(failing) == 0 {
		return nil
	}
	var lines []string
	for _, f := range failing[:min(maxFindings, len(failing))] {
		if lines = append(lines, f.String()); f.Command != "" {
			lines = append(lines, "  mend: "+f.Command)
		}
	}
	if len(failing) > maxFindings {
		lines = append(lines, fmt.Sprintf("and %d more", len(failing)-maxFindings))
	}
	cause := ErrUnchecked
	if failing[0].Level == Danger && failing[len(failing)-1].Level == Unchecked {
		cause = fmt.Errorf("%w; and %w all", ErrDanger, ErrUnchecked)
	} else if failing[0].Level == Danger {
		cause = ErrDanger
	}
	return fmt.Errorf("check: %w:\n%s", cause, strings.Join(lines, "\n"))
}

// uncheckedFinding is the finding for something that could not be read.
func uncheckedFinding(key, what string, err error, need string) Finding {
	problem := fmt.Sprintf("could not read %s: %v", what, err)
	if httpapi.Denied(err) {
		problem += "; that needs " + need
	}
	return Finding{Level: Unchecked, Key: key, Problem: problem}
}
