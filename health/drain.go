package health

import "fmt"

// A DrainError reports a shutdown, of a consumer or a stream reader, that ran out of time.
type DrainError struct {
	// Unfinished counts the messages whose handlers or copies were interrupted.
	// In Manual mode they come again, with no attempt spent, unless a handler
	// still acked as its context ended.
	Unfinished int

	// Dropped counts the messages that arrived from a queue in Auto mode and were
	// never given to a handler. They are lost.
	Dropped int
}

// Error implements error.
func (e *DrainError) Error() string {
	return fmt.Sprintf("the drain ran out of time with %d unfinished and %d dropped; raise Config.Drain", e.Unfinished, e.Dropped)
}
