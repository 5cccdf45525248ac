package console

import (
	"slices"

	"github.com/ackq/ackq/dlx"
)

// tone returns the class that colours the state of a worker or a job, or the level of a finding.
func tone(state string) string {
	switch state {
	case "subscribed", "done":
		return "good"
	case "paused", "draining", "subscribing", "warning", "unchecked", "stopped":
		return "warn"
	case "reconnecting", "stalled", "stuck", "danger", "failed":
		return "bad"
	case "running", "waiting", "stopping":
		return "info"
	}
	return ""
}

// reason explains a dlx.Reason.
func reason(r string) string {
	switch dlx.Reason(r) {
	case dlx.Failed:
		return "Its handler gave up, or it had no attempts left"
	case dlx.Rejected:
		return "A client rejected it"
	case dlx.Expired:
		return "It expired before it was handled"
	case dlx.MaxLength:
		return "Its queue was full"
	case dlx.DeliveryLimit:
		return "It was delivered too often"
	}
	return "The reason is not known"
}

// withinChoices returns the choices of the filter "within", with the present one even if it was typed into the URL.
func withinChoices(present string) []field {
	choices := []field{{"", "at any time"}, {"15m", "in the last 15 min"}, {"1h", "in the last hour"}, {"24h", "in the last day"}, {"168h", "in the last week"}}
	if !slices.ContainsFunc(choices, func(f field) bool { return f.Name == present }) {
		return append(choices, field{present, "in the last " + present})
	}
	return choices
}
