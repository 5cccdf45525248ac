// Package remote lets an operator see and steer the workers of a queue through the broker alone.
package remote

import "time"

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
