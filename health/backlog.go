package health

import "time"

// A Backlog is the work that waits for a consumer. It is a signal to scale on.
type Backlog struct {
	// Messages counts those that are ready in the queue, and those that have
	// arrived here and not started. Retries count once they are due.
	Messages int

	// ServiceTime is the mean handler time of about the last 64 runs, for each message.
	// Until a run has finished it is that of the running ones so far, and before that 0.
	ServiceTime time.Duration

	// Workers is how many handlers the consumer can run at once.
	Workers int
}

// Seconds returns how long this one consumer would need for the Backlog:
// Messages × ServiceTime ÷ Workers.
func (b Backlog) Seconds() float64 {
	return float64(b.Messages) * b.ServiceTime.Seconds() / float64(max(b.Workers, 1))
}
